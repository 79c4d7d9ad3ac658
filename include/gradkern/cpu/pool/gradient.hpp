// The sums of a backward pass, and the means to reach them by row-major position.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "gradkern/core/dtype.hpp"
#include "gradkern/cpu/pool/windows.hpp"

namespace gradkern::detail::pooling {

/// `v` with its spatial axes merged into the last, if a cell's offset is a multiple of its
/// position.
template <class T>
std::optional<volume<T>> as_one_row(const volume<T>& v) {
  const index_t step = v.positions() < 2 ? 1 : offset_of_position(v, 1);
  const auto follows = [&](std::size_t axis, index_t positions) {
    return v.sizes[axis] == 1 ||
           (v.strides[axis] % positions == 0 && v.strides[axis] / positions == step);
  };
  if (v.positions() > 0 && !(follows(3, v.sizes[4]) && follows(2, v.sizes[3] * v.sizes[4])))
    return {};
  return volume<T>{v.data,
                   {v.sizes[0], v.sizes[1], 1, 1, v.positions()},
                   {v.strides[0], v.strides[1], 0, 0, step}};
}

/// Calls `visit(d, h, interval of w)` for each piece of a row in a range of positions of `v`.
template <class T, class Visit>
GRADKERN_INLINE inline void for_each_row(const volume<T>& v, interval positions,
                                         const Visit& visit) {
  for (index_t at = positions.begin; at < positions.end;) {
    const index_t row = at / v.sizes[4];
    const index_t w = at % v.sizes[4];
    const interval cells{w, std::min(w + positions.end - at, v.sizes[4])};
    visit(row / v.sizes[3], row % v.sizes[3], cells);
    at += cells.size();
  }
}

/// Whether `place` is from 0 to `count - 1`, in one comparison.
GRADKERN_INLINE inline bool is_below(index_t place, index_t count) {
  return static_cast<std::uint64_t>(place) < static_cast<std::uint64_t>(count);
}

/// Where the gradients of some channels and a band of positions add up: in dx, or in scratch.
template <class T>
struct gradient_sums {
  accumulator_t<T>* first;
  interval channels, band;
  index_t channel_step, position_step;
  /// dx, if the sums are in it. Whoever adds must then clear it first.
  const volume<T>* uncleared;

  accumulator_t<T>* cell(index_t c, index_t position) const {
    return first + (c - channels.begin) * channel_step + (position - band.begin) * position_step;
  }
};

}  // namespace gradkern::detail::pooling
