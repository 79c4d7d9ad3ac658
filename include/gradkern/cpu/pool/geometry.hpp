// Where windows lie, in the terms that the kernels share.
#pragma once

#include <algorithm>
#include <array>
#include <type_traits>

#include "gradkern/core/pool/problem.hpp"
#include "gradkern/cpu/unroll.hpp"

namespace gradkern::detail::pooling {

struct geometry {
  spatial<window_axis> axes;
  spatial<index_t> in;
  spatial<index_t> out;
};

/// A box of one sample's cells.
struct tile {
  index_t n = 0;
  interval channels;
  spatial<interval> cells;
};

/// The taps of one window along one axis that meet the input.
struct tap_run {
  index_t first = 0;  // the input that the first one meets
  index_t count = 0;
  index_t step = 0;

  tap_run() = default;
  GRADKERN_INLINE tap_run(const window_axis& axis, index_t out, index_t in)
      : first(axis.input_at(out, 0)), count(axis.kernel), step(axis.dilation) {
    if (first >= 0 && first + axis.span() <= in) return;
    const interval taps = axis.taps_inside(out, in);
    count = taps.size();
    first = count > 0 ? axis.input_at(out, taps.begin) : 0;
  }
};

/// Calls `body(count)`, with a compile-time constant for the usual tap counts, whose loops are too
/// short to pay for their own branches.
template <class Body>
GRADKERN_INLINE inline void with_tap_count(index_t count, const Body& body) {
  if (count == 2) return body(std::integral_constant<int, 2>{});
  if (count == 3) return body(std::integral_constant<int, 3>{});
  body(count);
}

/// Calls `visit(i)` for each tap after the first.
template <class Count, class Visit>
GRADKERN_INLINE inline void for_each_later_tap(Count count, const Visit& visit) {
  if constexpr (std::is_integral_v<Count>) {
    for (index_t i = 1; i < count; ++i) visit(i);
  } else {
    unroll<Count::value - 1>([&](auto i) GRADKERN_INLINE { visit(index_t{i} + 1); });
  }
}

/// The inputs from the first tap of `outputs` to their last, padding left out.
inline interval inputs_under(const window_axis& axis, interval outputs, index_t in) {
  return intersect(
      {axis.input_at(outputs.begin, 0), axis.input_at(outputs.end - 1, 0) + axis.span()}, {0, in});
}

/// A row of outputs, and the rows of input under it.
struct output_row {
  index_t n, d, h;
  tap_run depth, height;
  index_t in_height, in_width;

  bool empty() const { return depth.count == 0 || height.count == 0; }
  /// The position at which the first input row starts.
  index_t origin() const { return (depth.first * in_height + height.first) * in_width; }

  /// Calls `visit(start, label)` for each input row of `v`, in order.
  template <class T, class Visit>
  GRADKERN_INLINE void for_each_input(const volume<T>& v, const Visit& visit) const {
    const index_t first = v.offset(n, 0, depth.first, height.first, 0);
    for (index_t i = 0, z = 0; i < depth.count; ++i, z += depth.step) {
      for (index_t j = 0, y = 0; j < height.count; ++j, y += height.step) {
        visit(v.data + first + z * v.strides[2] + y * v.strides[3], (z * in_height + y) * in_width);
      }
    }
  }
};

/// Tells a sink that wants to know which outputs come next.
template <class Sink>
GRADKERN_INLINE inline void announce(const Sink& sink, const geometry& g, const tile& outputs) {
  if constexpr (requires { sink.expect(g, outputs); }) sink.expect(g, outputs);
}

/// One vector of a row of outputs: `count` lanes from channel `c` and width `w` on.
struct column {
  index_t c, w, count;
  index_t origin;     // the input width that lane 0's labels count from
  index_t lane_axis;  // 1 with channels on the lanes, or 4 with width there
  index_t lane_step;  // between the origins of two lanes
};

}  // namespace gradkern::detail::pooling
