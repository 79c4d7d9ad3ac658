// Runs every pooling call on the same values.
#pragma once

#include "gradkern/pool.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

#ifdef GRADKERN_TEST_CUDA
#include "cuda/pool_mirror.hpp"
#endif

namespace test {

using values = gk::tensor<double>;

struct results {
  values y, indices, dx;
};

/// `y` stands for dy and the indices too.
struct layouts {
  arrangement x, y, dx;
};

inline layouts all_in(arrangement how) {
  return {how, how, how};
}

/// Runs all four calls, which must stay inside their outputs. Where two give one result, they must
/// agree as far as the order of sums allows.
template <class T, class On>
results pool(const On& on, const values& x_values, const values& dy_values,
             const gk::pool_params& params, layouts how) {
  const placed<T> x(x_values, how.x);
  const placed<T> dy(dy_values, how.y);
  const placed<T> y(filled(dy.sizes(), 1e9), how.y);
  const placed<T> y_alone(filled(dy.sizes(), 2e9), how.y);
  const placed<index_t> indices(filled(dy.sizes(), -7), how.y);
  const placed<T> dx(filled(x.sizes(), nan), how.dx);
  const placed<T> dx_by_indices(filled(x.sizes(), nan), how.dx);
  gk::max_pool(on, x, y_alone, params);
  gk::max_pool(on, x, y, indices, params);
  gk::max_pool_backward(on, dy, x, dx, params);
  gk::max_pool_backward(on, dy, indices, dx_by_indices, params);
  CHECK(same_bits(y_alone, y));
  CHECK(relative_error(dx_by_indices, dx) < (sizeof(T) == 2 ? 1e-3 : 1e-6));
  CHECK(indices.surroundings_intact());
  for (const auto* out : {&y, &y_alone, &dx, &dx_by_indices}) CHECK(out->surroundings_intact());
  return {values_of(y), values_of(indices), values_of(dx)};
}

inline void check_equal(const results& actual, const results& expected) {
  CHECK(same_bits(actual.y, expected.y));
  CHECK(same_bits(actual.indices, expected.indices));
  CHECK(relative_error(actual.dx, expected.dx) == 0);
}

}  // namespace test
