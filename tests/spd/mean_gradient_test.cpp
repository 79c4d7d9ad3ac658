// The log-Euclidean mean, and the gradients of both means.
#include <cmath>

#include "spd/operations.hpp"
#include "support/refusal.hpp"

namespace test::spd {
namespace {

values mean_of(backend on, mean_kind which, const values& x, const values& weights,
               const gk::shape& sizes, std::optional<double> eps = {}) {
  const placed<double> mean(filled(sizes, nan));
  weighted_mean(on, which, placed<double>(x), placed<double>(weights), mean,
                {.tolerance = 1e-13, .eps = eps});
  return values_of(mean);
}

values moved(values x, const values& direction, double step) {
  for (index_t i = 0; i < x.size(); ++i) x.flat(i) += step * direction.flat(i);
  return x;
}

values random_weights(const gk::shape& sizes, generator& random) {
  values weights = random_normal(sizes, random);
  for (double& weight : weights) weight = 0.5 + std::abs(weight);
  return weights;
}

}  // namespace

TEST_CASE("the log-Euclidean mean is the exponential of the mean logarithm") {
  const backend on{GENERATE(0, 2)};
  generator random(1);
  const values x = random_matrices('p', {11}, 4, random);
  const values weights = random_weights({11}, random);
  const values logs = result_of({0}, "logm", {x});
  const values sum({4, 4});
  const double total = dot(weights, filled({11}, 1));
  for (index_t i = 0; i < logs.size(); ++i)
    sum.flat(i % 16) += weights(i / 16) / total * logs.flat(i);
  CHECK(relative_error(mean_of(on, mean_kind::log_euclidean, x, weights, {4, 4}),
                       result_of({0}, "expm", {sum})) < 1e-13);
}

TEST_CASE("the gradients of the means match finite differences, in any units") {
  const backend on{GENERATE(0, 2)};
  const mean_kind which = GENERATE(mean_kind::karcher, mean_kind::log_euclidean);
  const index_t count = GENERATE(2, 11);
  const auto eps = GENERATE(std::optional<double>{}, std::optional<double>{1.1});
  CAPTURE(on.threads, which, count, eps.has_value());
  generator random(2);
  // Two means share the matrices, so the gradient of those is a sum.
  const values x = random_matrices('p', {count}, 3, random);
  const values weights = random_weights({2, count}, random);
  const values dmean = random_normal({2, 3, 3}, random);
  const values mean = mean_of(on, which, x, weights, dmean.sizes(), eps);
  const placed<double> dx(filled(x.sizes(), nan));
  const placed<double> dweights(filled(weights.sizes(), nan));
  weighted_mean_backward(on, which, placed<double>(dmean),
                         {placed<double>(x), placed<double>(weights), placed<double>(mean)},
                         {dx, dweights}, {.eps = eps});
  CHECK(is_symmetric(values_of(dx)));

  const values along_x = random_matrices('s', {count}, 3, random);
  const values along_weights = random_normal(weights.sizes(), random);
  const auto loss = [&](double by_x, double by_weights) {
    return dot(dmean, mean_of(on, which, moved(x, along_x, by_x),
                              moved(weights, along_weights, by_weights), dmean.sizes(), eps));
  };
  constexpr double step = 1e-5;
  CHECK(std::abs((loss(step, 0) - loss(-step, 0)) / (2 * step) - dot(dx, along_x)) < 1e-7);
  CHECK(std::abs((loss(0, step) - loss(0, -step)) / (2 * step) - dot(dweights, along_weights)) <
        1e-7);
  if (eps) return;

  const values in_volts(x.sizes());
  weighted_mean_backward(on, which, dmean, {scaled(x, 1e-14), weights, scaled(mean, 1e-14)},
                         {in_volts, {}});
  CHECK(relative_error(in_volts, dx) < 1e-11);
}

TEST_CASE("a bad matrix spoils the gradients of its own mean only") {
  const backend on{GENERATE(0, 2)};
  generator random(3);
  const values x = random_matrices('p', {2, 5}, 3, random);
  const values weights = filled({5}, 1);
  const values mean = mean_of(on, mean_kind::karcher, x, weights, {2, 3, 3});
  x(1, 2, 0, 0) = -1;
  const values dx(x.sizes());
  const gk::tensor<gk::spd_status> status({2, 5});
  weighted_mean_backward(on, mean_kind::karcher, mean, {x, weights, mean}, {dx, {}},
                         {.status = status});
  CHECK(all_nan(dx.slice(0, 1, 2)));
  CHECK(std::isfinite(dot(dx.slice(0, 0, 1), dx.slice(0, 0, 1))));
  CHECK(status(1, 2) == gk::spd_status::not_positive_definite);
  CHECK_THROWS_AS(
      weighted_mean_backward(on, mean_kind::karcher, mean, {x, weights, mean}, {dx, {}}),
      gk::numeric_error);
  check_refused(dx,
                [&] {
                  weighted_mean_backward(on, mean_kind::karcher, x, {x, weights, mean}, {dx, {}});
                },
                {"karcher_mean_backward", "dmean is [2, 5, 3, 3]"});
}

}  // namespace test::spd
