// The arithmetic of softmax, for one element at a time.
//
// A row has a peak, which is the largest `key` of its elements, and a sum of their `term`s. From
// those two, `prepare` makes what turns each element into its `result`. The elements come in pairs:
// dy and y, or x twice.
#pragma once

#include <cmath>
#include <type_traits>

#include "gradkern/cuda/element.cuh"
#include "gradkern/ops/softmax/problem.hpp"

namespace gradkern::detail::gpu::rowwise {

/// Also the peak of no elements, and of a masked row.
template <class S>
inline constexpr S minus_infinity = -static_cast<S>(INFINITY);

/// The quick one loses |x| units of f32's last place, which rounding to 16 bits hides.
template <class T>
__device__ __forceinline__ accumulator_t<T> exponential(accumulator_t<T> x) {
  if constexpr (sizeof(T) == 2) {
    // The instruction flushes subnormal results, which bf16 can hold. A product keeps them.
    const float root = quick_exp2(x * (1.442695041F / 2));
    return root * root;
  } else {
    return exp(x);
  }
}

template <class T, bool Log>
struct forward_formula {
  using element = T;
  using scalar = accumulator_t<T>;
  static constexpr int inputs = 1;
  // A pair that changes neither peak nor sum.
  static constexpr scalar blank_first = minus_infinity<scalar>;
  static constexpr scalar blank_second = blank_first;

  struct prepared {
    scalar peak;
    scalar norm;  // the sum's logarithm, or its inverse
  };

  __device__ __forceinline__ static bool needs_peak() { return true; }
  __device__ __forceinline__ static scalar key(scalar x, scalar /*same*/) { return x; }

  __device__ __forceinline__ scalar term(scalar x, scalar /*same*/, scalar peak) const {
    return exponential<T>(exponent(x, peak));
  }

  /// What a sum that was taken under the peak `old` comes to under `peak`.
  __device__ __forceinline__ scalar rebased(scalar sum, scalar old, scalar peak) const {
    return sum * term(old, old, peak);
  }

  __device__ __forceinline__ prepared prepare(scalar peak, scalar sum) const {
    // Only a masked row sums to 0. Dividing it by 1 leaves its zeros.
    if (sum == 0) sum = zero_masked_rows ? 1 : static_cast<scalar>(NAN);
    return {peak, Log ? log(sum) : 1 / sum};
  }

  __device__ __forceinline__ scalar result(scalar x, scalar /*same*/, const prepared& row) const {
    return Log ? exponent(x, row.peak) - row.norm : term(x, x, row.peak) * row.norm;
  }

  /// Subtracting a peak of -inf would make NaN of a masked chunk, and hide a real NaN in it.
  __device__ __forceinline__ scalar exponent(scalar x, scalar peak) const {
    return (x - (peak == minus_infinity<scalar> ? 0 : peak)) * scale;
  }

  scalar scale;
  bool zero_masked_rows;
};

/// The peak only tells whether a row is masked.
template <class T, bool Log>
struct backward_formula {
  using element = T;
  using scalar = accumulator_t<T>;
  static constexpr int inputs = 2;
  static constexpr scalar blank_first = 0;
  static constexpr scalar blank_second = Log ? minus_infinity<scalar> : 0;  // a masked y

  struct prepared {
    scalar sum;
    bool zeroed;
  };

  __device__ __forceinline__ bool needs_peak() const { return zero_masked_rows; }
  __device__ __forceinline__ static scalar key(scalar /*dy*/, scalar y) {
    return y == blank_second ? minus_infinity<scalar> : 0;
  }

  __device__ __forceinline__ static scalar term(scalar dy, scalar y, scalar /*peak*/) {
    return Log ? dy : dy * y;
  }

  __device__ __forceinline__ static scalar rebased(scalar sum, scalar /*old*/, scalar /*peak*/) {
    return sum;
  }

  __device__ __forceinline__ prepared prepare(scalar peak, scalar sum) const {
    return {sum, zero_masked_rows && peak == minus_infinity<scalar>};
  }

  __device__ __forceinline__ scalar result(scalar dy, scalar y, const prepared& row) const {
    const scalar gradient = Log ? dy - exponential<T>(y) * row.sum : y * (dy - row.sum);
    return row.zeroed ? 0 : gradient * scale;
  }

  scalar scale;
  bool zero_masked_rows;
};

template <class T, softmax_op Op>
using formula_for = std::conditional_t<is_backward(Op), backward_formula<T, is_log(Op)>,
                                       forward_formula<T, is_log(Op)>>;

}  // namespace gradkern::detail::gpu::rowwise
