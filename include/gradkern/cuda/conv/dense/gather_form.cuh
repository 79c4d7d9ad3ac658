// A gather restated so that it fills the tensor cores, however few its channels.
#pragma once

#include <algorithm>

#include "gradkern/cuda/conv/dense/math.cuh"
#include "gradkern/cuda/conv/dense/patch.cuh"

namespace gradkern::detail::gpu {

/// A strided backward pass with few target channels would leave most rows of a fragment empty. So
/// its phases count as further channels, of a pass with stride 1: target `q` of phase `r` is the
/// real target `q * phases + r - shift`, and its tap `j` the real tap `j * phases + r`, if any.
struct phase_fold {
  static constexpr int most = 8;  // a position notes its phases in one byte for each axis

  divisor phases;
  int shift = 0;
};

struct gather_form {
  template <class T>
  explicit gather_form(const gather_problem<T>& p)
      : way(p.way), win(p.win), targets(p.target.extent()), target_channels(p.target_channels()) {
    if (way == direction::backward && target_channels < fragment_rows) {
      for (std::size_t axis = 3; axis-- > 0;) fold_phases(axis);
    }
    fold.real = p.source_channels();
    if (phase_count(2) == 1) {
      const phase width = unfolded_phase(2, 0);
      folded_taps = width.taps;
      fold = channel_fold::choose(fold.real, width.taps.count, width.source_per_tap, step_depth<T>);
    }
  }

  index_t phase_count(std::size_t axis) const {
    return detail::phase_count(win.axes[axis], way, targets[axis]);
  }
  phase phase_at(std::size_t axis, index_t index) const {
    phase found = unfolded_phase(axis, index);
    if (is_folded(axis)) found.taps = {0, 1, 1};
    return found;
  }

  /// The taps that have packed weights.
  index_t kernel(std::size_t axis) const { return is_folded(axis) ? 1 : win.axes[axis].kernel; }

  // The same for all phases of an axis, or the most that one has.
  axis_steps steps(std::size_t axis) const {
    const window_axis& a = win.axes[axis];
    if (way == direction::forward) return {a.stride, a.dilation};
    return {1, a.dilation / std::gcd(a.stride, a.dilation)};
  }
  index_t most_targets(std::size_t axis) const { return phase_at(axis, 0).targets.count; }
  index_t most_taps(std::size_t axis) const {
    const window_axis& a = win.axes[axis];
    if (way == direction::forward) return kernel(axis);
    return ceil_div(kernel(axis), a.stride / std::gcd(a.stride, a.dilation));
  }

  direction way;
  window win;
  spatial<index_t> targets;
  index_t target_channels;  // of one group: by phase along depth, height and width, then real
  spatial<phase_fold> folded_phases{};
  channel_fold fold;
  progression folded_taps;

 private:
  bool is_folded(std::size_t axis) const { return axis == 2 && fold.taps > 1; }

  phase unfolded_phase(std::size_t axis, index_t index) const {
    return phase_of(win.axes[axis], way, {0, targets[axis]}, index);
  }

  void fold_phases(std::size_t axis) {
    window_axis& a = win.axes[axis];
    if (a.dilation > 1 || a.stride > phase_fold::most || target_channels >= fragment_rows) return;
    folded_phases[axis] = {a.stride, static_cast<int>(a.padding % a.stride)};
    targets[axis] = ceil_div(targets[axis] + folded_phases[axis].shift, a.stride);
    target_channels *= a.stride;
    a = window_axis{.kernel = ceil_div(a.kernel, a.stride), .padding = a.padding / a.stride};
  }
};

}  // namespace gradkern::detail::gpu
