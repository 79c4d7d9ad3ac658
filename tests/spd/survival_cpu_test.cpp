// The SPD calls short of memory, on many threads, and at great sizes.

#include <deque>

#include "spd/operations.hpp"
#include "support/scale.hpp"
#include "support/spread.hpp"
#include "support/survival.hpp"

namespace test::spd {
namespace {

backend backend_of(const gk::cpu& on) {
  return {on.threads > 0 ? on.threads : 2, on.workspace, &on.executor};
}

/// The result, and from that as dy the gradients.
outputs both_passes(backend on, const std::string& name, const std::vector<values>& in) {
  outputs out = in;
  const values y(result_shape(name, in));
  f64::forward(on, name, {in.begin(), in.end()}, {y});
  f64::backward(on, name, y, {in.begin(), in.end()}, {out.begin(), out.end()});
  out.push_back(y);
  return out;
}

outputs decompose(backend on, const values& x) {
  outputs out{values({x.size(0), x.size(1)}), x, x};
  f64::forward(on, "eigh", {x}, {out[0], out[1]});
  f64::eigh_backward(on, out[0], x, {out[0], out[1]}, out[2]);
  return out;
}

outputs average(backend on, mean_kind which, const values& x) {
  const values weights = filled({x.size(0)}, 1);
  outputs out{values({x.size(1), x.size(1)}), x, weights};
  weighted_mean(on, which, x, weights, out[0]);
  weighted_mean_backward(on, which, out[0], {x, weights, out[0]}, {out[1], out[2]});
  return out;
}

void check_each_call(trial_check check) {
  generator random(1);
  std::vector<operation> all = operations;
  all.insert(all.end(), tools.begin(), tools.end());
  // The few go one at a time, and the many on the lanes.
  for (const index_t count : {3, 19}) {
    const index_t n = count == 3 ? 15 : 9;
    for (const operation& op : all) {
      CAPTURE(count, op.name);
      // A shared input's gradient is summed across threads.
      const bool shares = op.inputs.size() > 1 && !op.name.starts_with("spd_pairwise");
      const auto in = random_inputs(op, {count}, n, random, shares ? 0 : op.inputs.size());
      check([&](const gk::cpu& on) { return both_passes(backend_of(on), op.name, in); });
    }
    CAPTURE(count);
    const values x = random_matrices('p', {count}, n, random);
    check([&](const gk::cpu& on) { return decompose(backend_of(on), x); });
    for (const mean_kind which : {mean_kind::karcher, mean_kind::log_euclidean}) {
      check([&](const gk::cpu& on) { return average(backend_of(on), which, x); });
    }
  }
  const values signals = random_normal({4, 5, 700}, random);
  check([&](const gk::cpu& on) {
    const gk::covariance_params params{.shrinkage = gk::ledoit_wolf};
    outputs out{values({4, 5, 5}), signals};
    f64::covariance(backend_of(on), signals, out[0], {}, params);
    f64::covariance_backward(backend_of(on), out[0], signals, out[1], params);
    return out;
  });
}

using f32 = calls<float>;

/// `logm`, its gradient and the Karcher mean of a stretched batch.
scenario stretched_batch(index_t count, index_t n) {
  return [=](index_t times, const runner& run) {
    const stretch along{0, times};
    generator random(2);
    const values x = along.periodic(random_matrices('p', {count}, n, random));
    const stretched<float> long_x(x, along);
    const stretched<float> out(filled(x.sizes(), nan), along);
    run("logm", [&](const gk::cpu& on) { f32::forward(backend_of(on), "logm", {long_x}, {out}); });
    CHECK(out.error(result_of({0}, "logm", {x})) < 1e-6);
    run("logm backward",
        [&](const gk::cpu& on) { f32::backward(backend_of(on), "logm", long_x, {long_x}, {out}); });
    CHECK(out.error(gradients_of({0}, "logm", x, {x})[0]) < 1e-6);
    const gk::tensor<float> mean({n, n});
    run("karcher_mean", [&](const gk::cpu& on) { f32::mean(backend_of(on), {long_x}, mean); });
    CHECK(relative_error(mean, average({0}, mean_kind::karcher, x)[0]) < 1e-6);
  };
}

/// The covariances of recordings that repeat themselves.
scenario stretched_recordings(const gk::shape& sizes) {
  return [=](index_t times, const runner& run) {
    const stretch along{2, times};
    generator random(3);
    const values x = along.periodic(random_normal(sizes, random));
    const values expected(result_shape("covariance", {x}));
    f64::covariance({0}, x, expected, {});
    const stretched<float> long_x(x, along);
    const gk::tensor<float> y(expected.sizes());
    run("covariance", [&](const gk::cpu& on) { f32::covariance(backend_of(on), long_x, y, {}); });
    CHECK(relative_error(y, expected) < 1e-6);
  };
}

}  // namespace

TEST_CASE("the SPD calls survive each failed allocation", "[heap]") {
  if (can_fail_allocations()) check_each_call(check_failed_allocations);
}

TEST_CASE("the SPD calls serve many callers, and share out their work", "[threads]") {
  check_each_call(check_on_threads);
}

TEST_CASE("the offsets of matrices may pass 2^32 along any axis", "[.long]") {
  const index_t count = GENERATE(2, 9);
  const int axis = GENERATE(0, 1, 2);
  generator random(4);
  for (const operation& op : operations) {
    CAPTURE(op.name, count, axis);
    const auto in = random_inputs(op, {count}, 3, random);
    const outputs expected = both_passes({1}, op.name, in);
    std::deque<spread<double>> given;
    std::deque<spread<double>> gradients;
    for (const values& x : in) {
      given.emplace_back(x, axis);
      gradients.emplace_back(filled(x.sizes(), nan), axis);
    }
    const gk::shape& sizes = expected.back().sizes();
    const spread<double> y(filled(sizes, nan), axis % sizes.rank());
    f64::forward({1}, op.name, {given.begin(), given.end()}, {y});
    f64::backward({1}, op.name, y, {given.begin(), given.end()},
                  {gradients.begin(), gradients.end()});
    CHECK(same_bits(y, expected.back()));
    for (std::size_t k = 0; k < in.size(); ++k) CHECK(same_bits(gradients[k], expected[k]));
  }
}

TEST_CASE("the SPD calls run on more than 2^31 elements", "[.long]") {
  generator random(5);
  const values x = random_matrices('p', {3 * 1001}, 4, random);
  check_over_2_to_31(x.size(), 10, [&](index_t times, const runner& run) {
    const stretched<float> batch(x, {0, times});
    run("sqrtm",
        [&](const gk::cpu& on) { f32::forward(backend_of(on), "sqrtm", {batch}, {batch}); });
    CHECK(batch.error(result_of({0}, "sqrtm", {x})) < 1e-6);
  });
  const gk::shape recording{1, 2, 3 * 10001};
  check_over_2_to_31(recording.count(), 10, stretched_recordings(recording));
}

TEST_CASE("the SPD calls at ten times their usual size", "[.long]") {
  check_tenfold("SPD, 3 x 3", 100, stretched_batch(999, 3));
  check_tenfold("SPD, 22 x 22", 24, stretched_batch(24, 22));
  check_tenfold("SPD, 22 channels", 10, stretched_recordings({288, 22, 99}));
}

}  // namespace test::spd
