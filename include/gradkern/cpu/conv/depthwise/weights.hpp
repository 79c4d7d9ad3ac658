// Depthwise weights, packed for both engines, since a plan may be run in either layout.
#pragma once

#include "gradkern/cpu/conv/panels.hpp"

namespace gradkern::detail {

/// Scratch memory in the order [channel][tap], as a volume with the sizes of `like`.
template <class S, class T>
volume<S> channel_major_volume(S* data, const volume<T>& like) {
  volume<S> weights = tap_major_volume(data, like, 1);
  weights.strides[0] = like.positions();
  return weights;
}

/// The order [tap][channel], and after it [channel][tap].
template <class T>
struct depthwise_weights {
  using S = accumulator_t<T>;

  explicit depthwise_weights(const gather_problem<T>& p)
      : tap_pitch(spread_pitch<S>(p.groups)),
        by_channel(tap_pitch * p.win.taps()),
        size(by_channel + p.groups * p.win.taps()) {}

  template <class Arch>
  void pack(const gather_problem<T>& p, S* packed) const {
    copy_block<Arch>(p.weights, tap_major_volume(packed, p.weights, tap_pitch));
    copy_block<Arch>(p.weights, channel_major_volume(packed + by_channel, p.weights));
  }

  index_t tap_pitch;
  index_t by_channel;  // where the second order starts
  index_t size;
};

}  // namespace gradkern::detail
