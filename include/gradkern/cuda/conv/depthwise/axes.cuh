// A convolution as columns. A thread slides along one axis, the rows, and keeps a strip of them in
// registers. The other two, `a` and `b`, name its column, as do the channel and the batch.
#pragma once

#include <algorithm>
#include <numeric>

#include "gradkern/cuda/conv/depthwise/columns.cuh"
#include "gradkern/cuda/conv/epilogue.cuh"
#include "gradkern/ops/conv/problem.hpp"

namespace gradkern::detail::gpu::depthwise {

/// A tap, and the source that it meets.
struct tap_source {
  int tap, source;
};

/// One axis in either direction. Backward is forward with the kernel flipped, over a source whose
/// cells are spread a stride apart: tap `j` of target `t` meets source
/// `(t * stride + j * dilation + shift) / spread - lead`, where that is a whole number.
struct tap_axis {
  int taps = 1, stride = 1, dilation = 1, shift = 0, lead = 0;
  divisor source_dilation;
  int tap_step = 1, source_step = 1;  // from one tap that meets a source to the next

  tap_axis() = default;
  tap_axis(const window_axis& w, direction way)
      : taps(static_cast<int>(w.kernel)), dilation(static_cast<int>(w.dilation)) {
    const bool forward = way == direction::forward;
    const index_t gap = forward ? 1 : w.stride;
    const index_t padding = forward ? w.padding : w.span() - 1 - w.padding;
    const index_t common = std::gcd(gap, w.dilation);
    stride = static_cast<int>(forward ? w.stride : 1);
    lead = static_cast<int>(ceil_div(padding, gap));
    shift = static_cast<int>(lead * gap - padding);
    source_dilation = gap;
    tap_step = static_cast<int>(gap / common);
    source_step = static_cast<int>(w.dilation / common);
  }

  /// The first tap of `target`, or one past the last if it has none.
  __device__ __forceinline__ tap_source first(int target) const {
    int position = target * stride + shift;
    if (source_dilation.value() == 1) return {0, position - lead};
    for (int tap = 0; tap < taps; ++tap, position += dilation) {
      int source = position;
      if (source_dilation.peel(source) == 0) return {tap, source - lead};
    }
    return {taps, 0};
  }
  __device__ __forceinline__ tap_source next(tap_source r) const {
    return {r.tap + tap_step, r.source + source_step};
  }

  // The targets from `target` on, `count` of them, meet only the sources that these two give.
  __device__ __forceinline__ int lowest_source(int target) const {
    return max(source_dilation.quotient(target * stride + shift) - lead, 0);
  }
  int sources_met(int count, int sources) const {
    const int length = (count - 1) * stride + (taps - 1) * dilation;
    return std::min(ceil_div_int(length, as_int(source_dilation)) + 1, sources);
  }
};

/// The axis of the rows, taken apart into convolutions with no stride and no dilation. Every
/// `classes`th target and every `tap_period`th tap both move the source by `step` cells. So a class
/// of targets is the sum of one plain convolution for each of its `sets` of taps.
struct row_axis : tap_axis {
  int classes = 1, sets = 1;
  int class_rows = 1, set_taps = 1;  // of the largest
  divisor target_period, tap_period, step;

  row_axis() = default;
  row_axis(const window_axis& w, direction way, int targets) : tap_axis(w, way) {
    const int common = std::gcd(stride, source_step);
    const int period = as_int(source_dilation) * source_step / common;
    const int taps_apart = tap_step * stride / common;
    classes = std::min(period, targets);
    sets = std::min(stride / common, taps);
    step = stride / common * source_step;
    class_rows = ceil_div_int(targets, period);
    set_taps = ceil_div_int(taps, taps_apart);
    target_period = period;
    tap_period = taps_apart;
  }

  /// Target number `i` of a class.
  __device__ __forceinline__ int target(int target_class, int i) const {
    return target_class + i * as_int(target_period);
  }
  /// The taps in the set that starts with `tap`.
  __device__ __forceinline__ int taps_from(int tap) const {
    return steps_below(taps - tap, tap_period);
  }
};

struct column_window {
  tap_axis a, b;
  row_axis rows;
};

/// A pass as columns. For a weight gradient, x is the source and dy the target.
template <class Source, class Weight, class Target>
struct column_pass : column_window {
  column_view<Source> source;
  column_view<Weight> weights;
  column_view<Target> target;
  bool rows_are_samples = false;  // then `n` is the depth, which has one cell

  /// The epilogue's account of the target rows in `mask`, which lie `row_step` rows apart. The
  /// first is at `first`, and is row `row` of column `c`.
  __device__ __forceinline__ output_rows<Target> outputs(Target* first, const column_index& c,
                                                         int row, int row_step,
                                                         unsigned mask) const {
    return {first, rows_are_samples ? row : c.n, mask, row_step * target.strides.row,
            rows_are_samples ? row_step : 0};
  }
};
template <class T>
using data_columns = column_pass<const T, const T, T>;
template <class T>
using weight_columns = column_pass<const T, T, const T>;

}  // namespace gradkern::detail::gpu::depthwise
