// Pooling short of memory, on many threads, and at great sizes.

#include "gradkern/pool.hpp"
#include "support/scale.hpp"
#include "support/survival.hpp"

namespace test {
namespace {

const gk::pool_params halving{.kernel = 2};
const gk::pool_params overlapping{.kernel = 3, .stride = 2, .padding = 1};

template <class T>
void check_calls(const gk::shape& sizes, const gk::pool_params& params, gk::layout order,
                 trial_check check) {
  generator random(1);
  const auto how = order == gk::channels_last ? arrangement::channels_last : arrangement{};
  const placed<T> x(random_normal(sizes, random), how);
  CAPTURE(to_string(sizes), order, sizeof(T));
  check([&](const gk::cpu& on) {
    const gk::tensor<T> y(gk::max_pool_shape(sizes, params), order);
    const gk::tensor<index_t> indices(y.sizes(), order);
    const gk::tensor<T> dx(sizes, order);
    const gk::tensor<T> dx_by_indices(sizes, order);
    gk::max_pool(on, x, y, params);
    gk::max_pool_backward(on, y, x, dx, params);
    gk::max_pool(on, x, y, indices, params);
    gk::max_pool_backward(on, y, indices, dx_by_indices, params);
    return outputs{values_of(y), values_of(dx), values_of(dx_by_indices)};
  });
}

void check_each_kernel(trial_check check) {
  for (const gk::layout order : {gk::channels_first, gk::channels_last}) {
    check_calls<float>({2, 20, 5, 9, 35}, halving, order, check);
    check_calls<float>({2, 20, 5, 9, 35}, overlapping, order, check);
    check_calls<float>({2, 20, 45, 35}, {.kernel = 3, .stride = 2, .padding = 1}, order, check);
    // The gradient of a 16-bit dtype is summed in scratch.
    check_calls<gk::bfloat16>({2, 20, 5, 9, 35}, overlapping, order, check);
  }
  // A window too large for a tile.
  check_calls<float>({2, 1, 20000, 2}, {.kernel = {19999, 2}, .stride = 1}, {}, check);
}

/// Every call on a volume that is stretched along its first spatial axis.
template <class T>
scenario stretched_pooling(const gk::shape& sizes, const gk::pool_params& params,
                           gk::layout order) {
  return [=](index_t times, const runner& run) {
    const stretch along{2, times, order};
    generator random(2);
    const gk::tensor<double> x = along.periodic(random_integers(sizes, random, 50));
    const gk::tensor<double> y(gk::max_pool_shape(sizes, params));
    const gk::tensor<double> dy = along.periodic(random_integers(y.sizes(), random));
    const gk::tensor<double> dx(sizes);
    gk::max_pool(gk::reference{}, x, y, params);
    gk::max_pool_backward(gk::reference{}, dy, x, dx, params);
    const stretched<T> long_dy(dy, along);
    {
      const stretched<T> long_x(x, along);
      const stretched<T> long_dx(filled(sizes, nan), along);
      run("backward",
          [&](const gk::cpu& on) { gk::max_pool_backward(on, long_dy, long_x, long_dx, params); });
      CHECK(long_dx.error(dx) == 0);
    }
    const stretched<index_t> indices(filled(y.sizes(), -1), along);
    {
      const stretched<T> long_x(x, along);
      const stretched<T> long_y(filled(y.sizes(), nan), along);
      run("forward", [&](const gk::cpu& on) { gk::max_pool(on, long_x, long_y, params); });
      CHECK(long_y.error(y) == 0);
      run("with indices",
          [&](const gk::cpu& on) { gk::max_pool(on, long_x, long_y, indices, params); });
      CHECK(long_y.error(y) == 0);
    }
    const stretched<T> long_dx(filled(sizes, nan), along);
    run("from indices",
        [&](const gk::cpu& on) { gk::max_pool_backward(on, long_dy, indices, long_dx, params); });
    CHECK(long_dx.error(dx) == 0);
  };
}

}  // namespace

TEST_CASE("pooling survives each failed allocation", "[heap]") {
  if (can_fail_allocations()) check_each_kernel(check_failed_allocations);
}

TEST_CASE("pooling serves many callers, and shares out its work", "[threads]") {
  check_each_kernel(check_on_threads);
}

TEST_CASE("pooling runs on more than 2^31 elements", "[.long]") {
  const auto check = [](const gk::shape& sizes, const gk::pool_params& params, gk::layout order) {
    CAPTURE(to_string(sizes), params.kernel.values()[0]);
    check_over_2_to_31(sizes.count(), 11, stretched_pooling<gk::bfloat16>(sizes, params, order));
  };
  for (const gk::pool_params& params : {halving, overlapping}) {
    check({1, 1, 18, 50, 250}, params, gk::channels_first);  // where indices pass 2^31 too
    check({1, 16, 18, 20, 50}, params, gk::channels_last);
  }
}

TEST_CASE("pooling at ten times its usual size", "[.long]") {
  const gk::shape sizes{1, 32, 12, 64, 64};
  check_tenfold("maxpool3d 2x2x2", 5, stretched_pooling<float>(sizes, halving, {}));
  check_tenfold("maxpool3d 3x3x3", 5, stretched_pooling<float>(sizes, overlapping, {}));
}

}  // namespace test
