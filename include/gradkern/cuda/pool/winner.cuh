// Which cell of a window wins.
#pragma once

#include <cmath>

#include "gradkern/core/pool/problem.hpp"
#include "gradkern/cuda/index.cuh"

namespace gradkern::detail::gpu::pooling {

/// The last NaN so far, or else the first maximum. Labels of cells are not negative.
template <class T, class Label>
struct winner {
  accumulator_t<T> value = -static_cast<accumulator_t<T>>(INFINITY);
  Label label = no_index;

  /// The first cell wins even if it is -inf, so a caller gives its label beforehand.
  __device__ __forceinline__ void challenge(T cell, Label its_label) {
    const accumulator_t<T> wide = gpu::widen(cell);
    if (wide > value || isnan(wide)) *this = {wide, its_label};
  }
};

/// Whether 0 <= i < count, in one comparison.
template <class Index>
__device__ __forceinline__ bool is_below(Index i, Index count) {
  using bits = std::make_unsigned_t<Index>;
  return static_cast<bits>(i) < static_cast<bits>(count);
}

}  // namespace gradkern::detail::gpu::pooling
