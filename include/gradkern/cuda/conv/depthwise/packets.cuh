// What the packet kernels share. They serve channels-last layers with one channel a group: a thread
// takes a packet of channels straight from global memory, and the cache serves the overlap.
#pragma once

#include "gradkern/cuda/conv/depthwise/strip.cuh"
#include "gradkern/cuda/queue.cuh"

namespace gradkern::detail::gpu::depthwise {

inline constexpr int packet_threads = 256;

/// The channels of a thread. Their sums are one packet.
template <class T>
inline constexpr int packet_channels = packet_size<accumulator_t<T>>;

template <class T>
using channel_packet = packet<T, packet_channels<T>>;

/// A strip of targets, for any channels.
struct strip_corner {
  int n, a, b, row;
};

/// Numbers the strips of a layer, so that neighbours in number share sources.
class strip_order {
 public:
  template <class Layer>
  strip_order(const Layer& l, int rows)
      : rows_(rows),
        b_(l.target.sizes.b),
        classes_(l.rows.classes),
        strips_(pieces(l.rows.class_rows, rows)),
        a_(l.target.sizes.a),
        count_(b_.value() * classes_.value() * strips_.value() * a_.value() * l.target.sizes.n) {}

  GRADKERN_HOST_DEVICE index_t count() const { return count_; }

  __device__ __forceinline__ strip_corner at(const row_axis& rows, int i) const {
    const int b = b_.peel(i);
    const int target_class = classes_.peel(i);
    const int row = rows.target(target_class, strips_.peel(i) * rows_);
    const int a = a_.peel(i);
    return {i, a, b, row};
  }

 private:
  int rows_;
  divisor b_, classes_, strips_, a_;
  index_t count_;
};

}  // namespace gradkern::detail::gpu::depthwise
