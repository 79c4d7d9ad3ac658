// The part of the epilogue that works on registers: add the old value, clamp, narrow and store.
//
// It is a small value that micro-kernels and copies keep beside their accumulators. Engines get it
// from `epilogue`, which knows the samples, the channels and the bias.
#pragma once

#include <algorithm>
#include <bit>
#include <limits>

#include "gradkern/cpu/simd.hpp"
#include "gradkern/ops/conv/params.hpp"

namespace gradkern::detail {

/// `S` is the accumulator type. The default stores a value as it is.
template <class S>
struct output_op {
  output_op() = default;
  explicit output_op(bool adds_old_value, const clamp_range& range = {})
      : accumulate(adds_old_value),
        clamps(range != clamp_range{}),
        low(static_cast<S>(range.min)),
        high(static_cast<S>(range.max)) {}

  bool changes_values() const { return accumulate || clamps; }

  /// Clamps by comparisons, which keep a NaN. `min` and `max` instructions keep it only on some
  /// architectures.
  template <class Batch>
  GRADKERN_INLINE Batch clamp(Batch value) const {
    auto lanes = as_builtin(value);
    lanes = lanes < low ? low : lanes;
    return std::bit_cast<Batch>(lanes > high ? high : lanes);
  }

  /// The steps that follow the additions, for a whole register tile with one test. A micro-kernel
  /// that calls this has added the old values itself, if they count, and then stores the tile.
  template <class Batch, int Count>
  GRADKERN_INLINE void activate(Batch (&values)[Count]) const {
    if (clamps) {
      GRADKERN_UNROLL (i, Count) values[i] = clamp(values[i]);
    }
  }

  /// Writes one vector of results, or with a `count` only its first lanes.
  template <class T, class Arch, class... Count>
  GRADKERN_INLINE void store(T* to, xsimd::batch<S, Arch> value, Count... count) const {
    if (accumulate) value += simd<T, Arch>::load(to, count...);
    if (clamps) value = clamp(value);
    simd<T, Arch>::store(to, value, count...);
  }

  template <class T>
  GRADKERN_INLINE void store(T* to, S value) const {
    if (accumulate) value += widen(*to);
    *to = narrow<T>(clamps ? std::clamp(value, low, high) : value);
  }

  bool accumulate = false;
  bool clamps = false;
  S low = 0;
  S high = 0;
};

}  // namespace gradkern::detail
