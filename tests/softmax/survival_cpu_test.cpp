// Softmax short of memory, on many threads, and at great sizes.

#include <optional>

#include "gradkern/softmax.hpp"
#include "softmax/passes.hpp"
#include "support/scale.hpp"
#include "support/survival.hpp"

namespace test {
namespace {

void check_each_kernel(trial_check check) {
  generator random(1);
  // Short rows, rows, one row in chunks, columns, columns in chunks, and rows that are gathered.
  for (const gk::shape& sizes :
       {gk::shape{7000, 7}, gk::shape{250, 197}, gk::shape{1, 400003}, gk::shape{2, 14, 2001},
        gk::shape{1, 4100, 20}, gk::shape{1, 25000, 2}}) {
    const placed<float> x(random_normal(sizes, random));
    for (const bool log : {false, true}) {
      CAPTURE(to_string(sizes), log);
      check([&](const gk::cpu& on) {
        const gk::tensor<float> y(sizes);
        const gk::tensor<float> dx(sizes);
        forward<float>(on, x, y, {log, {.axis = 1}});
        backward<float>(on, x, y, dx, {log, {.axis = 1}});
        return outputs{values_of(y), values_of(dx)};
      });
    }
  }
}

/// Softmax along axis 1 and its gradient, with `axis` stretched.
template <class T>
scenario stretched_softmax(const gk::shape& sizes, int axis) {
  return [=](index_t times, const runner& run) {
    constexpr double tolerance = sizeof(T) == 2 ? 2e-2 : 1e-5;
    const stretch along{axis, times};
    const variant v{.params = {.axis = 1}};
    generator random(2);
    const values x = along.periodic(rounded<T>(random_normal(sizes, random)));
    values y = y_of<double>(gk::reference{}, x, v);
    values dx = dx_of<double>(gk::reference{}, x, y, v);
    if (axis == 1) {
      for (values* shared_out : {&y, &dx}) {
        for (double& value : *shared_out) value /= static_cast<double>(times);
      }
    }
    const stretched<T> long_x(x, along);
    const stretched<T> long_y(filled(sizes, nan), along);
    run("forward", [&](const gk::cpu& on) { forward<T>(on, long_x, long_y, v); });
    CHECK(long_y.error(y) < tolerance);
    // The 16-bit tensors are the longest, and their gradient goes in place to save memory.
    const std::optional<stretched<T>> apart =
        sizeof(T) == 2 ? std::nullopt : std::make_optional<stretched<T>>(filled(sizes, nan), along);
    const stretched<T>& long_dx = apart ? *apart : long_y;
    run("backward", [&](const gk::cpu& on) { backward<T>(on, long_x, long_y, long_dx, v); });
    CHECK(long_dx.error(dx) < tolerance);
  };
}

}  // namespace

TEST_CASE("softmax survives each failed allocation", "[heap]") {
  if (can_fail_allocations()) check_each_kernel(check_failed_allocations);
}

TEST_CASE("softmax serves many callers, and shares out its work", "[threads]") {
  check_each_kernel(check_on_threads);
}

TEST_CASE("softmax runs on more than 2^31 elements", "[.long]") {
  const auto check = [](const gk::shape& sizes, int axis) {
    CAPTURE(to_string(sizes), axis);
    check_over_2_to_31(sizes.count(), 10, stretched_softmax<gk::bfloat16>(sizes, axis));
  };
  check({9003, 7}, 0);
  check({99, 1001}, 0);
  check({1, 5, 9009}, 2);
  check({1, 3 * 32003}, 1);
  check({1, 3 * 1001, 32}, 1);
}

TEST_CASE("softmax at ten times its usual size", "[.long]") {
  check_tenfold("softmax, more rows", 1024, stretched_softmax<float>({12, 1024}, 0));
  check_tenfold("softmax, longer rows", 10, stretched_softmax<float>({64, 3 * 4096}, 1));
}

}  // namespace test
