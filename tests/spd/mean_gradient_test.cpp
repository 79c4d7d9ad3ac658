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

TEST_CASE("a matrix of weight 0 may hold anything, and has a gradient of 0") {
  const backend on{GENERATE(0, 2)};
  const mean_kind which = GENERATE(mean_kind::karcher, mean_kind::log_euclidean);
  const index_t count = GENERATE(3, 27);
  const index_t means = GENERATE(1, 2);  // two share the matrices
  const double junk = GENERATE(nan, inf, 0.0, -1.0);
  const auto eps = GENERATE(std::optional<double>{}, std::optional<double>{1.1});
  CAPTURE(on.threads, which, count, means, junk, eps.has_value());
  generator random(4);
  // The masked ones come first, and fill two groups of lanes and part of a third.
  const index_t masked = count * 2 / 3;
  const values x = random_matrices('p', {count}, 3, random);
  const values weights = random_weights({means, count}, random);
  const values rest = values_of(x.slice(0, masked, count));
  const values rest_weights = values_of(weights.slice(1, masked, count));
  for_each_element(x.slice(0, 0, masked), [&](double& element) { element = junk; });
  for_each_element(weights.slice(1, 0, masked), [](double& weight) { weight = 0; });

  const values dmean = random_normal({means, 3, 3}, random);
  const values mean = mean_of(on, which, x, weights, dmean.sizes(), eps);
  CHECK(relative_error(mean, mean_of(on, which, rest, rest_weights, dmean.sizes(), eps)) < 1e-12);
  const auto gradients = [&](const values& matrices, const values& their_weights) {
    std::pair d{filled(matrices.sizes(), nan), filled(their_weights.sizes(), nan)};
    weighted_mean_backward(on, which, dmean, {matrices, their_weights, mean}, {d.first, d.second},
                           {.eps = eps});
    return d;
  };
  const auto [dx, dweights] = gradients(x, weights);
  const auto [drest, drest_weights] = gradients(rest, rest_weights);
  CHECK(dot(dx.slice(0, 0, masked), dx.slice(0, 0, masked)) == 0);
  CHECK(relative_error(dx.slice(0, masked, count), drest) < 1e-12);
  CHECK(std::isfinite(dot(dweights, dweights)));
  if (count > 3) CHECK(relative_error(dweights.slice(1, masked, count), drest_weights) < 1e-12);
}

TEST_CASE("a weight of 0 on a good matrix keeps its own gradient") {
  const backend on{GENERATE(0, 2)};
  const mean_kind which = GENERATE(mean_kind::karcher, mean_kind::log_euclidean);
  generator random(5);
  const values x = random_matrices('p', {5}, 3, random);
  const values weights = random_weights({5}, random);
  const values dmean = random_normal({3, 3}, random);
  const values dweights = filled({5}, nan);
  weights(2) = 0;
  const values mean = mean_of(on, which, x, weights, {3, 3});
  weighted_mean_backward(on, which, dmean, {x, weights, mean}, {{}, dweights});
  weights(2) = 1e-6;
  const double rise = dot(dmean, mean_of(on, which, x, weights, {3, 3})) - dot(dmean, mean);
  CHECK(std::abs(rise / 1e-6 / dweights(2) - 1) < 1e-4);
}

TEST_CASE("a mean whose weights are all 0 is bad, and spoils no other") {
  const backend on{GENERATE(0, 2)};
  const mean_kind which = GENERATE(mean_kind::karcher, mean_kind::log_euclidean);
  generator random(6);
  const values x = random_matrices('p', {5}, 3, random);
  const values weights = random_weights({2, 5}, random);
  const values first = values_of(weights.slice(0, 0, 1));
  for (index_t i = 0; i < 5; ++i) weights(1, i) = 0;
  const auto check = [](const gk::tensor<gk::spd_status>& status) {
    CHECK(std::count(status.begin(), status.begin() + 5, gk::spd_status::ok) == 5);
    CHECK(std::count(status.begin() + 5, status.end(), gk::spd_status::empty_mean) == 5);
  };
  const values mean({2, 3, 3});
  const values alone = mean_of(on, which, x, first, {1, 3, 3});
  const gk::tensor<gk::spd_status> forward({2, 5});
  CHECK_THROWS_AS(weighted_mean(on, which, x, weights, mean), gk::numeric_error);
  weighted_mean(on, which, x, weights, mean, {.tolerance = 1e-13, .status = forward});
  check(forward);
  CHECK(relative_error(mean.slice(0, 0, 1), alone) < 1e-12);
  CHECK(all_nan(mean.slice(0, 1, 2)));

  const values dmean = filled(mean.sizes(), 1);
  const values dx = filled(x.sizes(), nan);
  const values expected(x.sizes());
  const gk::tensor<gk::spd_status> backward({2, 5});
  CHECK_THROWS_AS(weighted_mean_backward(on, which, dmean, {x, weights, mean}, {dx, {}}),
                  gk::numeric_error);
  weighted_mean_backward(on, which, dmean, {x, weights, mean}, {dx, {}}, {.status = backward});
  check(backward);
  weighted_mean_backward(on, which, filled({1, 3, 3}, 1), {x, first, alone}, {expected, {}});
  CHECK(relative_error(dx, expected) < 1e-11);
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
