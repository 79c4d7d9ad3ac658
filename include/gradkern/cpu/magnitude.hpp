// The largest magnitude among vectors, in a form that keeps NaN.
#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include "gradkern/cpu/simd.hpp"

namespace gradkern::detail {

/// The larger, in each lane, of two vectors that `magnitude` gave. NaN counts as the largest.
///
/// Numbers with no sign are ordered as their bits are, so this takes one integer instruction. The
/// floating-point maximum would drop a NaN on x86.
template <class S, class Arch>
GRADKERN_INLINE inline xsimd::batch<S, Arch> larger(xsimd::batch<S, Arch> a,
                                                    xsimd::batch<S, Arch> b) {
  using words = xsimd::batch<std::int32_t, Arch>;
  return std::bit_cast<xsimd::batch<S, Arch>>(
      xsimd::max(std::bit_cast<words>(a), std::bit_cast<words>(b)));
}

/// The absolute value of each lane, cut to its leading 32 bits, which is all that `larger` orders.
template <class S, class Arch>
GRADKERN_INLINE inline xsimd::batch<S, Arch> magnitude(xsimd::batch<S, Arch> value) {
  if constexpr (sizeof(S) == 4) {
    return xsimd::abs(value);
  } else {
    return value & xsimd::batch<S, Arch>(std::bit_cast<S>(std::uint64_t{0x7fffffff} << 32));
  }
}

/// The largest of a vector of magnitudes, in every lane.
template <class Batch>
GRADKERN_INLINE inline Batch largest_lane(Batch magnitudes) {
  return fold_lanes(magnitudes, [](Batch a, Batch b) { return larger(a, b); });
}

/// The largest magnitudes among `count` vectors that lie `pitch` apart.
template <class Arch, class S>
GRADKERN_INLINE inline xsimd::batch<S, Arch> peak_of(const S* values, index_t count,
                                                     index_t pitch) {
  const auto next = [&]() GRADKERN_INLINE {
    return magnitude(simd<S, Arch>::load(std::exchange(values, values + pitch)));
  };
  xsimd::batch<S, Arch> peak(S{});
  for (; count >= 4; count -= 4)
    peak = larger(peak, larger(larger(next(), next()), larger(next(), next())));
  for (; count > 0; --count) peak = larger(peak, next());
  return peak;
}

}  // namespace gradkern::detail
