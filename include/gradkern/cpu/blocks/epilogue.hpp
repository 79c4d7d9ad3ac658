// The last step of every result: add the old value, clamp, and store.
#pragma once

#include <algorithm>
#include <bit>
#include <limits>

#include "gradkern/cpu/simd.hpp"
#include "gradkern/ops/conv/params.hpp"

namespace gradkern::detail {

/// `S` is the accumulator type. The default stores a value as it is.
template <class S>
struct finish {
  finish() = default;
  explicit finish(bool accumulate, const clamp_range& range = {})
      : add(accumulate),
        clamps(range != clamp_range{}),
        low(static_cast<S>(range.min)),
        high(static_cast<S>(range.max)) {}

  bool changes_values() const { return add || clamps; }

  /// Comparisons keep NaN. `min` and `max` instructions do so only on some architectures.
  template <class Batch>
  GRADKERN_INLINE Batch clamp(Batch value) const {
    auto lanes = as_builtin(value);
    lanes = lanes < low ? low : lanes;
    return std::bit_cast<Batch>(lanes > high ? high : lanes);
  }

  /// Stores a whole vector, or with a `count` its first lanes.
  template <class T, class Arch, class... Count>
  GRADKERN_INLINE void store(T* to, xsimd::batch<S, Arch> value, Count... count) const {
    if (add) value += simd<T, Arch>::load(to, count...);
    if (clamps) value = clamp(value);
    simd<T, Arch>::store(to, value, count...);
  }

  template <class T>
  GRADKERN_INLINE void store(T* to, S value) const {
    if (add) value += widen(*to);
    *to = narrow<T>(clamps ? std::clamp(value, low, high) : value);
  }

  bool add = false;
  bool clamps = false;
  S low = 0;
  S high = 0;
};

}  // namespace gradkern::detail
