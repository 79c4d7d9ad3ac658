// Restates a data pass so that it fills the tensor cores' 16 rows and 32 bytes of depth, however
// few channels it has.
//
//   few source channels, as in a stem       the taps along the width become source channels
//   few target channels, strided backward   the phases become target channels
//   few target channels, stride 1           up to four neighbouring targets become target channels
#pragma once

#include <algorithm>

#include "gradkern/cuda/conv/mma/channel_fold.cuh"
#include "gradkern/cuda/conv/mma/math.cuh"
#include "gradkern/cuda/conv/mma/patch.cuh"

namespace gradkern::detail::gpu::mma {

/// Counts `phases` neighbouring targets along one axis as further target channels. The folded
/// kernel has the taps of them all, with zeros where a target lacks one. Target `q` of phase `r` is
/// the real target `q * phases + r - shift`.
struct phase_fold {
  static constexpr int most = 8;  // `output_position::inside` has a byte for each axis

  /// The real tap behind a folded one. Where it lies outside the real kernel, the weight is zero.
  __device__ index_t real_tap(index_t tap, int phase) const {
    return taps[tap] + phase * tap_per_phase;
  }

  divisor phases;
  int shift = 0;
  progression taps{};
  int tap_per_phase = 0;
};

/// The restated pass. The tilings, the packing and the kernel all see this window and these
/// channels.
struct data_preparation {
  template <class T>
  explicit data_preparation(const conv_data_problem<T>& p)
      : ways{p.way, p.way, p.way},
        win(p.win),
        targets(p.target.extent()),
        target_channels(p.target_channels()) {
    for (std::size_t axis = 3; axis-- > 0;) fold_strides(axis);
    // Folding the width would cause bank conflicts. Four neighbours in all measured fastest.
    fold_neighbours(0, 2);
    fold_neighbours(1, folded_phases[0].phases.value() > 1 ? 2 : 4);
    source_fold.real = p.source_channels();
    if (phase_count(2) == 1) {
      const phase width = phase_with_all_taps(2, 0);
      width_taps = width.taps;
      source_fold = channel_fold::choose(source_fold.real, width.taps.count, width.source_per_tap,
                                         step_depth<T>);
    }
  }

  index_t phase_count(std::size_t axis) const {
    return detail::phase_count(win.axes[axis], ways[axis], targets[axis]);
  }
  phase phase_at(std::size_t axis, index_t index) const {
    phase found = phase_with_all_taps(axis, index);
    if (taps_are_channels(axis)) found.taps = {0, 1, 1};
    return found;
  }

  /// How many taps along an axis have packed weights.
  index_t kernel(std::size_t axis) const {
    return taps_are_channels(axis) ? 1 : win.axes[axis].kernel;
  }

  // All phases of an axis have the same strides. Their counts of targets and taps may differ.
  axis_strides strides(std::size_t axis) const {
    const window_axis& a = win.axes[axis];
    if (ways[axis] == direction::forward) return {a.stride, a.dilation};
    return {1, a.dilation / std::gcd(a.stride, a.dilation)};
  }
  index_t max_targets(std::size_t axis) const { return phase_at(axis, 0).targets.count; }
  index_t max_taps(std::size_t axis) const {
    const window_axis& a = win.axes[axis];
    if (ways[axis] == direction::forward) return kernel(axis);
    return ceil_div(kernel(axis), a.stride / std::gcd(a.stride, a.dilation));
  }

  spatial<direction> ways;
  window win;
  spatial<index_t> targets;
  index_t target_channels;  // of one group: by phase along depth, height and width, then real
  spatial<phase_fold> folded_phases{};
  channel_fold source_fold;
  progression width_taps;  // those that `source_fold` may turn into channels

 private:
  bool taps_are_channels(std::size_t axis) const { return axis == 2 && source_fold.taps > 1; }

  phase phase_with_all_taps(std::size_t axis, index_t index) const {
    return phase_of(win.axes[axis], ways[axis], {0, targets[axis]}, index);
  }

  bool may_fold_targets(std::size_t axis) const {
    return win.axes[axis].dilation == 1 && folded_phases[axis].phases.value() == 1;
  }

  void fold_targets(std::size_t axis, const phase_fold& how) {
    folded_phases[axis] = how;
    targets[axis] = ceil_div(targets[axis] + how.shift, how.phases.value());
    target_channels *= how.phases.value();
  }

  /// The phases of a strided backward pass become one pass with stride 1.
  void fold_strides(std::size_t axis) {
    window_axis& a = win.axes[axis];
    if (ways[axis] == direction::forward || !may_fold_targets(axis) ||
        a.stride > phase_fold::most || target_channels >= fragment_rows)
      return;
    fold_targets(axis, {a.stride, static_cast<int>(a.padding % a.stride), {0, a.stride}, 1});
    a = window_axis{.kernel = ceil_div(a.kernel, a.stride), .padding = a.padding / a.stride};
  }

  /// A pass with stride 1 becomes a forward one with stride `count`, and one tap more for each
  /// further target.
  void fold_neighbours(std::size_t axis, index_t count) {
    window_axis& a = win.axes[axis];
    if (!may_fold_targets(axis) || a.stride > 1 || a.kernel < 3 || targets[axis] < 4 * count ||
        count * target_channels > fragment_rows)
      return;
    const phase plain = phase_with_all_taps(axis, 0);
    fold_targets(axis, {count, 0, plain.taps, static_cast<int>(-plain.taps.step)});
    a = window_axis{.kernel = a.kernel + count - 1, .stride = count, .padding = -plain.source};
    ways[axis] = direction::forward;
  }
};

}  // namespace gradkern::detail::gpu::mma
