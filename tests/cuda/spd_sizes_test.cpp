// The sizes at which the GPU's SPD kernels change their ways, and what they do unlike the CPU's.
#include <cmath>

#include "cuda/spd_mirror.hpp"
#include "spd/operations.hpp"
#include "support/catch.hpp"

namespace test::spd {

constexpr backend device{1};

TEST_CASE("matrices outgrow one block, and then shared memory") {
  const index_t n = GENERATE(104, 171);
  generator random(1);
  const values x = random_matrices('p', {2}, n, random);
  CHECK(relative_error(result_of(device, "logm", {x}), result_of(reference, "logm", {x})) < 1e-12);
}

TEST_CASE("a graded matrix keeps its small eigenvalues in a team of any size") {
  const index_t n = GENERATE(2, 3, 4, 5, 12, 32, 41, 105);
  generator random(2);
  const values units({n, n});
  for (index_t i = 0; i < n; ++i) units(i, i) = std::pow(1e-7, i % 3);
  const std::vector in{
      result_of(reference, "bimap", {random_matrices('p', {n < 100 ? 3 : 1}, n, random), units})};
  CHECK(relative_error(result_of(device, "logm", in), result_of(reference, "logm", in)) < 1e-12);
}

TEST_CASE("teams take several matrices each, in the same scratch memory") {
  generator random(3);
  const std::vector in{random_matrices('p', {}, 3, random),
                       random_matrices('p', {100'000}, 3, random)};
  CHECK(relative_error(result_of(device, "log_map", in), result_of(reference, "log_map", in)) <
        1e-12);
}

TEST_CASE("gradients are summed over several waves, along any axes") {
  generator random(4);
  const std::vector in{random_matrices('s', {79, 1, 77}, 3, random),
                       random_normal({81, 1, 3, 3}, random)};
  const values dy = random_normal(result_shape("bimap", in), random);
  const auto got = gradients_of(device, "bimap", dy, in);
  const auto expected = gradients_of(reference, "bimap", dy, in);
  for (std::size_t k = 0; k < in.size(); ++k) CHECK(relative_error(got[k], expected[k]) < 1e-13);
}

TEST_CASE("wide Stiefel matrices take no square's worth of memory") {
  const index_t m = GENERATE(2, 5, 20);
  generator random(7);
  const values w = result_of(device, "stiefel_retract",
                             {random_normal({m, 30'000}, random), values({m, 30'000})});
  CHECK(std::abs(dot(w, w) / static_cast<double>(m) - 1) < 1e-13);
  CHECK(std::abs(dot(w.slice(0, 0, 1), w.slice(0, 1, 2))) < 1e-13);
}

TEST_CASE("means of no matrices, and of matrices of no rows, are empty") {
  const gk::shape sizes = GENERATE(gk::shape{0, 4, 3, 3}, gk::shape{2, 4, 0, 0});
  CHECK(f64::mean(device, {values(sizes)}, values(gk::karcher_mean_shape(sizes))).converged);
}

TEST_CASE("a mean has more samples than chunks") {
  generator random(5);
  const values x = random_matrices('p', {300, 500}, 2, random);
  const values got = filled({300, 2, 2}, nan);
  const values expected(got.sizes());
  CHECK(f64::mean(device, {x}, got).iterations == f64::mean(reference, {x}, expected).iterations);
  CHECK(relative_error(got, expected) < 1e-8);
}

TEST_CASE("bad weights give NaN and a status, to their own mean only") {
  const mean_kind which = GENERATE(mean_kind::karcher, mean_kind::log_euclidean);
  const double bad = GENERATE(-1.0, nan, inf);
  generator random(6);
  const values x = random_matrices('p', {2, 40}, 3, random);
  const values weights = filled({2, 40}, 1);
  const values good({2, 3, 3});
  weighted_mean(device, which, x, weights, good);
  weights(1, 39) = bad;

  const auto check = [&](const values& result, const gk::tensor<gk::spd_status>& status) {
    CHECK(std::isfinite(dot(result.slice(0, 0, 1), result.slice(0, 0, 1))));
    CHECK(all_nan(result.slice(0, 1, 2)));
    CHECK(std::count(status.begin(), status.begin() + 40, gk::spd_status::ok) == 40);
    CHECK(std::count(status.begin() + 40, status.end(), gk::spd_status::invalid_weights) == 40);
  };
  const values mean(good.sizes());
  const values dx(x.sizes());
  const gk::tensor<gk::spd_status> forward({2, 40});
  const gk::tensor<gk::spd_status> backward({2, 40});
  weighted_mean(device, which, x, weights, mean, {.status = forward});
  check(mean, forward);
  weighted_mean_backward(device, which, good, {x, weights, good}, {dx, {}}, {.status = backward});
  check(dx, backward);
}

}  // namespace test::spd
