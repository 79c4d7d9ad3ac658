// The Karcher mean.
#include <cmath>

#include "spd/operations.hpp"
#include "support/refusal.hpp"

namespace test::spd {
namespace {

/// ‖Σ logm(M^-½ Xᵢ M^-½)‖ / B, from other calls.
double residual_of(const values& x, const values& mean) {
  const values whitener = result_of({0}, "invsqrtm", {mean});
  const values logs = result_of({0}, "logm", {result_of({0}, "bimap", {x, whitener})});
  const values sum(mean.sizes());
  for (index_t i = 0; i < logs.size(); ++i) sum.flat(i % sum.size()) += logs.flat(i);
  return std::sqrt(dot(sum, sum)) / static_cast<double>(x.size(0));
}

/// Matrices whose logarithms are `spread` times random symmetric ones.
values spread_out(const gk::shape& batch, index_t n, double spread, generator& random) {
  return result_of({0}, "expm", {scaled(random_matrices('s', batch, n, random), spread)});
}

}  // namespace

TEST_CASE("the mean converges in a few iterations, and reports its true residual") {
  const backend on{GENERATE(0, 2)};
  const index_t n = GENERATE(1, 3, 12, 34);
  generator random(1);
  const values x = spread_out({70}, n, 3, random);
  const values mean = filled({n, n}, nan);
  const gk::mean_result result = f64::mean(on, {x}, mean);
  CHECK(result.converged);
  CHECK(result.iterations <= 5);
  CHECK(result.residual <= 1e-8);
  CHECK(std::abs(residual_of(x, mean) - result.residual) < 1e-11);
  CHECK(is_symmetric(mean));

  const values again({n, n});
  CHECK(f64::mean(on, {x}, again, {.initial = mean}).iterations == 0);
  CHECK(same_bits(again, mean));
  for (const double unit : {1e-14, 1e12}) {
    f64::mean(on, {scaled(x, unit)}, again);
    CHECK(relative_error(again, scaled(mean, unit)) < 1e-8);
  }
}

TEST_CASE("the mean converges from a far start, or says that it did not") {
  const backend on{GENERATE(0, 2)};
  const values mean({2, 2});
  for (unsigned seed = 0; seed < 30; ++seed) {
    generator random(seed);
    const values x = spread_out({3}, 2, 5, random);
    const values start = with_spectrum({1e-3, 1e3}, random);
    CHECK(f64::mean(on, {x}, mean, {.initial = start}).converged);
    const gk::mean_result cut = f64::mean(on, {x}, mean, {.max_iterations = 1, .initial = start});
    CHECK((!cut.converged && cut.iterations == 1));
    CHECK(std::abs(cut.residual / residual_of(x, mean) - 1) < 1e-6);
  }
}

TEST_CASE("a mean that does not converge is bad, unless the caller has set its iterations") {
  const backend on{GENERATE(0, 2)};
  generator random(6);
  // Rounding keeps the second mean's residual far above the tolerance.
  const values x = random_matrices('p', {2, 5}, 3, random);
  for (index_t i = 0; i < 5; ++i) {
    generator same_rotation(7);
    const double step = 1 + static_cast<double>(i);
    const values one = with_spectrum({1e-13 * step, 1 / step, step}, same_rotation);
    std::copy(one.begin(), one.end(), &x(1, i, 0, 0));
  }
  const values mean({2, 3, 3});
  const gk::tensor<gk::spd_status> status({2, 5});
  const gk::mean_result result = f64::mean(on, {x}, mean, {.status = status});
  CHECK((!result.converged && result.iterations == 100 && result.residual > 1e-8));
  CHECK(std::count(status.begin(), status.begin() + 5, gk::spd_status::ok) == 5);
  CHECK(std::count(status.begin() + 5, status.end(), gk::spd_status::not_converged) == 5);
  CHECK(std::isfinite(dot(mean.slice(0, 0, 1), mean.slice(0, 0, 1))));
  CHECK(all_nan(mean.slice(0, 1, 2)));
  CHECK_THROWS_AS(f64::mean(on, {x}, mean), gk::numeric_error);

  gk::mean_params params;
  CHECK(params.max_iterations == 100);
  params.max_iterations = 100;
  CHECK(!f64::mean(on, {x}, mean, params).converged);
  CHECK(std::isfinite(dot(mean, mean)));
}

TEMPLATE_TEST_CASE("the weighted mean of two matrices lies on their geodesic", "", float, double) {
  const backend on{GENERATE(0, 2)};
  generator random(2);
  const values x = random_matrices('p', {2}, 4, random);
  const values a = values_of(x.slice(0, 0, 1));
  const values v = result_of(on, "log_map", {a, values_of(x.slice(0, 1, 2))});
  const values weights({3, 2});
  for (index_t i = 0; i < 3; ++i) {
    weights(i, 0) = static_cast<double>(4 - i);
    weights(i, 1) = static_cast<double>(i);
  }
  const auto how = arrangement::scattered;
  const placed<TestType> mean(filled({3, 4, 4}, nan), how);
  CHECK(calls<TestType>::mean(on, {placed<TestType>(x, how), placed<TestType>(weights, how)}, mean,
                              {.tolerance = 1e-12})
            .converged);
  CHECK(mean.surroundings_intact());
  for (index_t i = 0; i < 3; ++i) {
    const values expected = result_of(on, "exp_map", {a, scaled(v, static_cast<double>(i) / 4)});
    CHECK(relative_error(mean.slice(0, i, i + 1), expected) <
          (sizeof(TestType) == 4 ? 1e-6 : 1e-11));
  }
}

TEST_CASE("means have the same bits on 1, 2 and 3 threads") {
  // Nine means go a thread each on 1 or 2 threads, and share the threads on 3.
  generator random(3);
  const values x = random_matrices('p', {9, 131}, 5, random);
  const values expected({9, 5, 5});
  const values mean({9, 5, 5});
  const double residual = f64::mean({1}, {x}, expected).residual;
  CHECK(f64::mean({GENERATE(2, 3)}, {x}, mean).residual == residual);
  CHECK(same_bits(mean, expected));
}

TEST_CASE("a bad matrix spoils its own mean only") {
  const backend on{GENERATE(0, 2)};
  generator random(4);
  const values x = random_matrices('p', {2, 5}, 3, random);
  const values good({2, 3, 3});
  const values mean({2, 3, 3});
  f64::mean(on, {x}, good);
  const values singular = with_spectrum({0, 1, 2}, random);
  std::copy(singular.begin(), singular.end(), &x(0, 3, 0, 0));
  const gk::tensor<gk::spd_status> status({2, 5});
  const gk::mean_result result = f64::mean(on, {x}, mean, {.status = status});
  CHECK((!result.converged && std::isnan(result.residual)));
  CHECK(status(0, 3) == gk::spd_status::not_positive_definite);
  CHECK(std::count(status.begin(), status.end(), gk::spd_status::ok) == 9);
  CHECK(all_nan(mean.slice(0, 0, 1)));
  CHECK(same_bits(mean.slice(0, 1, 2), good.slice(0, 1, 2)));
  CHECK_THROWS_AS(f64::mean(on, {x}, mean), gk::numeric_error);
  CHECK(f64::mean(on, {x}, mean, {.eps = 1e-3}).converged);
  CHECK_THROWS_AS(f64::mean(on, {good}, singular, {.initial = values({3, 3})}), gk::numeric_error);
}

TEST_CASE("bad means are refused before they write") {
  const backend on{GENERATE(0, 1)};
  generator random(5);
  const values x = random_matrices('p', {4}, 3, random);
  const values mean = filled({3, 3}, 7);
  const gk::tensor<gk::spd_status> status({3});
  const auto refused = [&](const f64::inputs& in, std::initializer_list<const char*> phrases,
                           const gk::mean_params& params = {}) {
    check_refused(
        mean, [&] { f64::mean(on, in, mean, params); }, phrases);
  };
  refused({values({0, 3, 3})}, {"karcher_mean: x is [0, 3, 3]", "at least 1"});
  refused({values({3, 3})}, {"[..., B, n, n]"});
  refused({values({2, 4, 3, 3})}, {"mean is [3, 3]", "[2, 3, 3]"});
  refused({x, filled({3}, 1)}, {"weights is [3]", "[..., 4]"});
  refused({x}, {"max_iterations is -1"}, {.max_iterations = -1});
  refused({x}, {"tolerance is -1"}, {.tolerance = -1});
  refused({x}, {"eps is 0"}, {.eps = 0});
  refused({x}, {"status is [3]", "[4]"}, {.status = status});
  refused({x}, {"initial is [4, 3, 3]"}, {.initial = x});
  refused({x}, {"mean overlaps initial"}, {.initial = mean});
}

}  // namespace test::spd
