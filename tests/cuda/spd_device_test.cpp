// What only `gk::cuda` itself shows of the SPD calls: graphs, workspaces, failures and huge
// tensors.
#include "cuda/spd_mirror.hpp"
#include "spd/operations.hpp"
#include "support/resident.hpp"

namespace test::spd {
namespace {

resident<double> on_device(const values& x) {
  resident<double> copy(x.sizes());
  copy.set(0, x);
  return copy;
}

}  // namespace

TEST_CASE("SPD calls run in a graph, with a workspace or without") {
  const index_t n = GENERATE(3, 40);
  const bool lends = GENERATE(false, true);
  generator random(1);
  const values signals = random_normal({5, n, 4 * n}, random);
  const resident<double> given = on_device(signals);
  const resident<double> x({5, n, n});
  const resident<double> mean({n, n});
  const resident<double> d({5});
  const auto calls = [&](const gk::cuda& on) {
    gk::covariance(on, given, x);
    gk::log_euclidean_mean(on, x, mean);
    gk::spd_distance(on, mean, x, d);
  };
  const std::size_t bytes = lends ? gk::workspace_size(gk::cuda{}, calls) : 0;
  const auto memory = device_bytes(bytes + 1);
  run_as_graph({memory.get() + 1, bytes}, calls);

  const values expected_x(x.sizes());
  const values expected_mean(mean.sizes());
  f64::covariance(reference, signals, expected_x, {});
  weighted_mean(reference, mean_kind::log_euclidean, expected_x, filled({5}, 1), expected_mean);
  CHECK(relative_error(d.get(), result_of(reference, "spd_distance", {expected_mean, expected_x})) <
        1e-12);
  if (lends) CHECK_THROWS_AS(calls({.workspace = {memory.get(), 1}}), gk::invalid_argument);
}

TEST_CASE("the blocks of a large matrix meet in a graph too") {
  constexpr index_t n = 105;
  generator random(4);
  const values given = random_matrices('p', {}, n, random);
  const resident<double> x = on_device(given);
  const resident<double> y({n, n});
  run_as_graph({}, [&](const gk::cuda& on) { gk::logm(on, x, y); });
  CHECK(relative_error(y.get(), result_of(reference, "logm", {given})) < 1e-12);
}

TEST_CASE("without a status, a bad matrix is NaN and nothing is thrown") {
  generator random(2);
  const values a = random_matrices('p', {3}, 5, random);
  const values expected = result_of(reference, "spd_distance", {a, scaled(a, 2)});
  const resident<double> b = on_device(scaled(a, 2));
  a(1, 2, 2) = -1;
  expected(1) = nan;
  const resident<double> d({3}, 0);
  gk::spd_distance(gk::cuda{}, on_device(a), b, d);
  CHECK(relative_error(d.get(), expected) < 1e-13);

  const resident<double> mean({5, 5}, 0);
  CHECK(!gk::karcher_mean(gk::cuda{}, on_device(a), mean).converged);
  CHECK(all_nan(mean.get()));
}

TEST_CASE("SPD calls reach past 2^31 elements") {
  if (!has_gigabytes(12)) return;
  constexpr index_t count = 240'000'000;
  generator random(3);
  const values last = random_matrices('p', {}, 3, random);
  const resident<float> x({count, 3, 3}, 0);
  x.set(9 * (count - 1), last);

  // As one recording, only the end of the last channel is not 0.
  const resident<float> y({3, 3});
  gk::covariance(gk::cuda{}, gk::view(x.data(), {3, 3 * count}), y, {.assume_centered = true});
  CHECK(std::abs(y.get()(2, 2) * 3 * count / dot(last, last) - 1) < 1e-6);

  const resident<float> d({count});
  const resident<float> base({3, 3});
  base.set(0, scaled(last, 2));
  gk::spd_distance(gk::cuda{}, base, x, d);
  CHECK(all_nan(d.get(count - 2, {1})));
  CHECK(relative_error(d.get(count - 1, {}), filled({}, std::sqrt(3.0) * std::log(2.0))) < 1e-6);
}

}  // namespace test::spd
