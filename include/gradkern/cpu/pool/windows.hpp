// Where windows lie in the input, in the terms that the pooling kernels share.
//
// A cell is one element of an (n, c) volume, and its position is its row-major number there.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "gradkern/cpu/unroll.hpp"
#include "gradkern/ops/pool/problem.hpp"

namespace gradkern::detail::pooling {

/// The windows of a problem, with the extents of the input that they read and the output.
struct window_grid {
  spatial<window_axis> axes;
  spatial<index_t> in;
  spatial<index_t> out;
};

/// The sizes and strides of a `volume`, without its element type.
struct volume_layout {
  template <class T>
  volume_layout(const volume<T>& v) : sizes(v.sizes), strides(v.strides) {}

  const std::array<index_t, 5>& sizes;
  const std::array<index_t, 5>& strides;
};

/// A box of one sample, in y or in dx: some channels, and a range along each spatial axis.
struct pool_tile {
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

/// Calls `visit(stretch, taps)` for each stretch of `outputs` whose windows differ only by a shift:
/// all the whole ones together, and each at an edge alone. `taps` are those of its first output.
template <class Visit>
GRADKERN_INLINE inline void for_each_stretch(const window_axis& axis, interval outputs, index_t in,
                                             const Visit& visit) {
  for (index_t o = outputs.begin; o < outputs.end;) {
    const tap_run taps(axis, o, in);
    const index_t more =
        taps.count == axis.kernel ? (in - axis.span() - taps.first) / axis.stride : 0;
    const interval stretch{o, std::min(o + 1 + more, outputs.end)};
    visit(stretch, taps);
    o = stretch.end;
  }
}

/// The inputs from the first tap of `outputs` to their last, padding left out.
inline interval inputs_under(const window_axis& axis, interval outputs, index_t in) {
  return intersect(
      {axis.input_at(outputs.begin, 0), axis.input_at(outputs.end - 1, 0) + axis.span()}, {0, in});
}

/// The outputs whose windows reach over some of `inputs`.
inline interval outputs_over(const window_axis& axis, interval inputs, index_t out) {
  return intersect({ceil_div(inputs.begin + axis.padding - axis.span() + 1, axis.stride),
                    ceil_div(inputs.end + axis.padding, axis.stride)},
                   {0, out});
}

/// Whether along an axis each window is a range of cells, and meets the input.
inline bool meets_input_densely(const window_grid& g, std::size_t a) {
  const window_axis& axis = g.axes[a];
  return axis.span() == axis.kernel && g.in[a] > 0 && axis.padding < axis.kernel &&
         axis.input_at(g.out[a] - 1, 0) < g.in[a];
}

/// Whether a position, or the difference of two, fits a label of 32 bits.
inline bool has_short_positions(const window_grid& g) {
  return g.in[0] * g.in[1] * g.in[2] <= INT32_MAX / 2;
}

inline index_t position_of(const window_grid& g, index_t d, index_t h, index_t w) {
  return (d * g.in[1] + h) * g.in[2] + w;
}

/// The first position that the windows of a tile may read. Their labels count from it.
inline index_t origin_of(const window_grid& g, const pool_tile& t) {
  const auto first = [&](std::size_t a) {
    return std::min(inputs_under(g.axes[a], t.cells[a], g.in[a]).begin, g.in[a]);
  };
  return position_of(g, first(0), first(1), first(2));
}

/// The axes of a `volume` that lanes can lie along.
inline constexpr std::size_t channel_axis = 1;
inline constexpr std::size_t width_axis = 4;

}  // namespace gradkern::detail::pooling
