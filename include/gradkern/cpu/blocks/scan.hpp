// Vectorised tests of whole arrays in scratch memory, which are padded to whole vectors.
#pragma once

#include "gradkern/core/window.hpp"
#include "gradkern/cpu/simd.hpp"

namespace gradkern::detail {

/// Whether `count` values, and the rest of their last vector, are all finite. With `sizes` and
/// `strides`, it tests such an array at each cell of a box. It adds the values up, so an overflow
/// also gives false: callers must treat false only as a reason to take their careful path.
template <class Arch, class S>
bool all_finite(const S* values, index_t count, const spatial<index_t>& sizes = {1, 1, 1},
                const spatial<index_t>& strides = {}) {
  using io = simd<S, Arch>;
  constexpr int chains = 4;
  typename io::batch sum[chains];
  GRADKERN_UNROLL (j, chains) sum[j] = S{};
  for (index_t d = 0; d < sizes[0]; ++d) {
    for (index_t h = 0; h < sizes[1]; ++h) {
      for (index_t w = 0; w < sizes[2]; ++w) {
        const S* cell = values + d * strides[0] + h * strides[1] + w * strides[2];
        index_t i = 0;
        for (; i + chains * io::lanes <= count; i += chains * io::lanes) {
          GRADKERN_UNROLL (j, chains) sum[j] += io::load(cell + i + j * io::lanes);
        }
        for (; i < count; i += io::lanes) sum[0] += io::load(cell + i);
      }
    }
  }
  return xsimd::all(xsimd::isfinite((sum[0] + sum[1]) + (sum[2] + sum[3])));
}

/// Whether `count` values, and the rest of their last vector, are all zero.
template <class Arch, class S>
GRADKERN_INLINE inline bool all_zero(const S* values, index_t count) {
  using io = simd<S, Arch>;
  typename io::batch bits(S{});
  for (index_t i = 0; i < count; i += io::lanes) bits = bits | io::load(values + i);
  return xsimd::all(bits == typename io::batch(S{}));
}

}  // namespace gradkern::detail
