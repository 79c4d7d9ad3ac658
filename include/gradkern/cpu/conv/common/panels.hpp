// Packs weights into *panels*: the weights of as many target channels as one GEMM tile is wide, in
// the order in which the micro-kernel reads them.
#pragma once

#include <algorithm>

#include "gradkern/cpu/blocks/copy.hpp"
#include "gradkern/cpu/scratch.hpp"
#include "gradkern/ops/conv/problem.hpp"

namespace gradkern::detail {

/// A group's weights as [target channel, source channel, kernel...], whichever the direction.
template <class T>
[[gnu::noinline]] volume<const T> group_weights(const conv_data_problem<T>& p, index_t group) {
  const auto [by_group, by_target, by_source] = p.weight_strides();
  volume<const T> weights = p.weights;
  weights.sizes[0] = p.target_channels();
  weights.sizes[1] = p.source_channels();
  weights.strides[0] = by_target;
  weights.strides[1] = by_source;
  if (weights.size() > 0) weights.data += group * by_group;
  return weights;
}

/// Views `data`, in the order [tap][axis 1][axis 0], as a volume with the sizes of `like`. Axis 1
/// steps by `pitch`, and the taps by at least `tap_pitch`.
template <class S, class T>
[[gnu::noinline]] volume<S> tap_major_volume(S* data, const volume<T>& like, index_t pitch,
                                             index_t tap_pitch = 0) {
  const index_t tap = std::max(like.sizes[1] * pitch, tap_pitch);
  return {
      data, like.sizes, {1, pitch, like.sizes[3] * like.sizes[4] * tap, like.sizes[4] * tap, tap}};
}

/// Packed weights in the order [group][panel][tap][source channel][`width` target channels]. A
/// group's last panel is padded with zeros.
struct panel_layout {
  template <class T>
  panel_layout(const conv_data_problem<T>& p, index_t panel_width)
      : width(panel_width),
        per_group(ceil_div(p.target_channels(), width)),
        count(p.groups * per_group),
        tap_pitch(pitch_for<accumulator_t<T>>(p.source_channels() * width)),
        panel_pitch(p.win.taps() * tap_pitch) {}

  index_t size() const { return count * panel_pitch; }

  /// The offset of the panel that holds target channel `k` of `group`.
  index_t offset(index_t group, index_t k) const {
    return (group * per_group + k / width) * panel_pitch;
  }

  template <class Arch, class T>
  [[gnu::noinline]] void pack(const conv_data_problem<T>& p, index_t panel,
                              accumulator_t<T>* packed) const {
    const interval channels = piece(panel % per_group, width, p.target_channels());
    const volume<const T> weights = group_weights(p, panel / per_group).cut(0, channels);
    accumulator_t<T>* to = packed + panel * panel_pitch;
    if (channels.size() < width) std::fill_n(to, panel_pitch, accumulator_t<T>{});
    copy_block<Arch>(weights, tap_major_volume(to, weights, width, tap_pitch));
  }

  index_t width;
  index_t per_group;
  index_t count;
  index_t tap_pitch;
  index_t panel_pitch;

 private:
  /// Packing and transforms touch all taps at once, so large ones must not share cache sets.
  template <class S>
  static index_t pitch_for(index_t tap) {
    return tap >= 512 ? spread_pitch<S>(tap) : tap;
  }
};

}  // namespace gradkern::detail
