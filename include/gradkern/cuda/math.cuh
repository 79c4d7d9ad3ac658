// The arithmetic with which a GPU thread evaluates the formulas in ops/, an element at a time.
#pragma once

#include <cmath>

#include "gradkern/cuda/element.cuh"

namespace gradkern::detail::gpu {

/// For tensors that are stored as `T`.
template <class T>
struct thread_math {
  using element = T;
  using scalar = accumulator_t<T>;
  using number = scalar;
  using mask = bool;

  __device__ __forceinline__ static number select(mask which, number yes, number no) {
    return which ? yes : no;
  }
  __device__ __forceinline__ static number product(number a, number b) { return a * b; }
  __device__ __forceinline__ static number minus_product(number from, number a, number b) {
    return from - a * b;
  }
  __device__ __forceinline__ static number abs(number x) { return std::abs(x); }
  __device__ __forceinline__ static number fma(number a, number b, number c) {
    return std::fma(a, b, c);
  }
  __device__ __forceinline__ static number log(number x) { return std::log(x); }

  /// 16-bit types take the hardware's approximation, which is two units of f32's last place off.
  __device__ __forceinline__ static number reciprocal(number x) {
    if constexpr (sizeof(T) == 2) {
      return __fdividef(1, x);
    } else {
      return 1 / x;
    }
  }

  /// 16-bit types take the hardware's approximation. It loses |x| units of f32's last place, which
  /// rounding to 16 bits hides.
  __device__ __forceinline__ static number exp(number x) {
    if constexpr (sizeof(T) == 2) {
      // The instruction flushes subnormal results, which bf16 can hold. A product keeps them.
      const float root = quick_exp2(x * (1.442695041F / 2));
      return root * root;
    } else {
      return std::exp(x);
    }
  }
  template <bool Subnormals>
  __device__ __forceinline__ static number exp_of_negative(number x) {
    return exp(x);
  }
};

}  // namespace gradkern::detail::gpu
