// Fills a fragment when a tensor has few channels, as the input of a network has. The channels are
// the fragment's depth in the data pass, and its rows in the weight gradient.
#pragma once

#include "gradkern/cuda/index.cuh"

namespace gradkern::detail::gpu::mma {

/// Counts the taps along the width as further channels: channel `j * real + c` is the real channel
/// `c`, `j` taps further on. With `taps` of 1, nothing is folded.
struct channel_fold {
  /// Folds if that saves at least two fifths of the products, each of which takes `per_fragment`
  /// channels.
  static channel_fold choose(index_t real, index_t taps, index_t per_tap, int per_fragment) {
    const bool pays = real < per_fragment && 5 * ceil_div(real * taps, per_fragment) <= 3 * taps;
    return {real, pays ? taps : 1, per_tap};
  }

  index_t channels() const { return real * taps; }

  /// Whether a patch of `tensor` can be copied in whole packets, provided that its data is aligned.
  /// Tilings go by this and ignore the address, so that neither the bits of a result nor the size
  /// of a workspace depend on one.
  template <class T>
  bool reads_packets(volume<const T> tensor) const {
    tensor.data = nullptr;
    return taps == 1 && real % packet_size<T> == 0 && holds_packets(tensor, 1);
  }

  index_t real = 0;  // of one group
  index_t taps = 1;
  index_t per_tap = 1;
};

}  // namespace gradkern::detail::gpu::mma
