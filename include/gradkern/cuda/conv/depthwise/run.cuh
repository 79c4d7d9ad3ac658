// Depthwise and small-group convolution on a GPU: which problems it takes, and with which kernel.
#pragma once

#include "gradkern/cuda/conv/depthwise/arrange.cuh"
#include "gradkern/cuda/conv/depthwise/packet_gather.cuh"
#include "gradkern/cuda/conv/depthwise/packet_weight.cuh"
#include "gradkern/cuda/conv/depthwise/tile_gather.cuh"
#include "gradkern/cuda/conv/depthwise/tile_weight.cuh"

namespace gradkern::detail::gpu {
namespace depthwise {

using single_strip = strip_shape<1, 16>;
using group_strip = strip_shape<4, 8>;

/// Larger groups fill the lanes of the dense kernels.
inline bool has_small_groups(index_t groups, index_t source_channels, index_t target_channels) {
  return (groups > 1 || source_channels * target_channels == 1) && source_channels <= 16 &&
         target_channels <= 16;
}

/// Whether a thread can move a packet of groups at once.
template <class T, class Target>
bool moves_packets(index_t groups, const volume<const T>& source, const volume<Target>& target) {
  return source.sizes[1] == groups && target.sizes[1] == groups &&
         holds_packets(source, 1, packet_channels<T>) &&
         holds_packets(target, 1, packet_channels<T>);
}

}  // namespace depthwise

/// Runs `p` and returns true, or leaves it to the dense kernels.
template <class T>
bool try_depthwise(const cuda& on, const gather_problem<T>& p) {
  using namespace depthwise;
  if (!has_small_groups(p.groups, p.source_channels(), p.target_channels()) ||
      !has_small_coordinates(p.win, p.groups, p.source, p.weights, p.target)) {
    return false;
  }
  const gather_layer<T> l = arrange(p);
  if (moves_packets(p.groups, p.source, p.target) && l.rows.set_taps <= 7 &&
      try_packet_gather<7, 7, 2>(on, p, l, 16, 256, 8)) {
    return true;
  }
  return p.target_channels() > 2 ? try_tile_gather<group_strip>(on, p, l, {})
                                 : try_tile_gather<single_strip>(on, p, l, {});
}

template <class T>
bool try_depthwise(const cuda& on, const weight_problem<T>& p) {
  using namespace depthwise;
  if (!has_small_groups(p.groups, p.x_channels(), p.y_channels()) ||
      !has_small_coordinates(p.win, p.groups, p.x, p.dw, p.dy)) {
    return false;
  }
  const weight_layer<T> l = arrange(p);
  if (moves_packets(p.groups, p.x, p.dy) && l.rows.set_taps <= 7 &&
      try_packet_weight<7, 7, 2>(on, p, l, 16, 256, 2)) {
    return true;
  }
  return p.y_channels() > 2 ? try_tile_weight<group_strip>(on, p, l, {}, 8)
                            : try_tile_weight<single_strip>(on, p, l, {}, 8);
}

}  // namespace gradkern::detail::gpu
