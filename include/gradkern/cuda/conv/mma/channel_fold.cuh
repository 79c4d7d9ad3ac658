// Taps as channels.
#pragma once

#include "gradkern/cuda/index.cuh"

namespace gradkern::detail::gpu::mma {

/// A tensor with few channels would leave most of each step empty. So its taps along the width
/// count as further channels: channel `j * real + c` is channel `c`, `j` taps on.
struct channel_fold {
  /// `depth` channels are taken at a time.
  static channel_fold choose(index_t real, index_t taps, index_t per_tap, int depth) {
    const bool pays = real < depth && 5 * ceil_div(real * taps, depth) <= 3 * taps;
    return {real, pays ? taps : 1, per_tap};
  }

  index_t channels() const { return real * taps; }

  /// Whether a patch of `tensor` can be copied in whole pieces, if its data is aligned. Tilings go
  /// by this, so that neither a result's bits nor a workspace's size depend on an address.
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
