// Which sources and taps a target meets, along each axis of a pass over columns.
#pragma once

#include <algorithm>
#include <numeric>

#include "gradkern/cuda/conv/depthwise/columns.cuh"
#include "gradkern/cuda/conv/epilogue.cuh"
#include "gradkern/ops/conv/problem.hpp"

namespace gradkern::detail::gpu::depthwise {

/// The most additions that a term goes through in one thread, each of which may lose half a last
/// bit of the sum. The bound for any f32 input allows 1677, and joining the threads takes the rest.
template <class T>
inline constexpr int max_chain_terms = sizeof(T) == 4 ? 1400 : 4096;

/// A tap, and the source that it meets.
struct tap_source {
  int tap, source;
};

/// One axis of the window, in either direction. The backward direction is a forward pass with the
/// kernel flipped, over a source that is dilated by the stride. So tap `j` of target `t` meets
///
///   source (t * stride + j * dilation + shift) / source_dilation - lead
///
/// if that is a whole number. Taps that fall between two sources are skipped. `lead` is the padding
/// before the first source, rounded up to whole sources, and `shift` is what that rounding added,
/// in cells of the dilated source. So the dividend is never negative. Forwards, `shift` is 0.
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

  /// The first tap of `target` that meets a source. Its `tap` is `taps` if there is none.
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

  // `count` targets from `target` on meet only sources from `lowest_source(target)` on, and at most
  // `sources_met(count, all sources)` of them.
  __device__ __forceinline__ int lowest_source(int target) const {
    return max(source_dilation.quotient(target * stride + shift) - lead, 0);
  }
  int sources_met(int count, int sources) const {
    const int length = (count - 1) * stride + (taps - 1) * dilation;
    return std::min(ceil_div_int(length, as_int(source_dilation)) + 1, sources);
  }
};

/// The axis of the rows, as a polyphase decomposition into convolutions with no stride and no
/// dilation. A *class* is every `target_period`th target, and a *set* is every `tap_period`th tap.
/// The next target of a class and the next tap of a set both move the source by `step` rows. So a
/// class is the sum of one plain convolution for each set.
struct row_axis : tap_axis {
  int classes = 1, sets = 1;
  int class_rows = 1, set_taps = 1;  // of the largest class, and the largest set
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
  /// How many taps the set that starts with `tap` has.
  __device__ __forceinline__ int taps_from(int tap) const {
    return steps_below(taps - tap, tap_period);
  }
};

/// The window along the two axes across the columns, and along the rows.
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

  /// Every `row_step`th row of the target's column `c`, from `row` on, as the epilogue takes them.
  __device__ __forceinline__ output_rows<Target> outputs(const column_index& c, int row,
                                                         int row_step) const {
    return {target.at(c, row), rows_are_samples ? row : c.n, 0, row_step * target.strides.row,
            rows_are_samples ? row_step : 0};
  }
};
template <class T>
using data_columns = column_pass<const T, const T, T>;
template <class T>
using weight_columns = column_pass<const T, T, const T>;

}  // namespace gradkern::detail::gpu::depthwise
