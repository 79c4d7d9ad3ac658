// How pooling's work is laid over threads, and how they reach the tensors.
//
// A thread takes a quad: four channels at one position. Index arithmetic would otherwise cost more
// than the comparisons. The four share it, and so do the few quads at that position which a thread
// takes one after another. With channels innermost, a multiple of four of them and aligned data, a
// quad moves in one access, except in f64. A group here is the four channels of a quad.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <type_traits>

#include "gradkern/cuda/index.cuh"
#include "gradkern/cuda/queue.cuh"

namespace gradkern::detail::gpu::pooling {

inline constexpr int quad_size = 4;
inline constexpr int pool_threads = 256;

template <class T>
using quad = packet<std::remove_const_t<T>, quad_size>;

/// What the kernels are compiled for. `Index` holds any offset. A `Packed` quad is
/// four neighbours in every tensor. Any other has channels a quarter of their number apart, so that
/// neighbouring threads can still take neighbouring channels.
template <class Index, bool Packed>
struct access {
  using index = Index;
  static constexpr bool packed = Packed;
};

template <class Index>
struct quad_position {
  Index sample, group;
  Index at[3];
};

/// The `i`th channel of a group. One past the last is replaced by the group's first, so kernels
/// need no test: it reads what that channel reads, and writes again what it writes.
template <class Access, class Index>
__device__ __forceinline__ Index channel_of(Index group, int i, Index groups, Index channels) {
  const Index channel = Access::packed ? group * quad_size + i : group + i * groups;
  return Access::packed || i == 0 || channel < channels ? channel : group;
}

/// Whether channels lie closer together in memory than the cells of the innermost spatial axis.
template <class T>
bool has_channels_innermost(const volume<T>& v) {
  index_t nearest = 0;
  for (std::size_t axis = 2; axis < 5; ++axis) {
    if (v.sizes[axis] > 1) nearest = std::abs(v.strides[axis]);
  }
  return v.sizes[1] > 1 && (nearest == 0 || std::abs(v.strides[1]) < nearest);
}

struct quad_sharing {
  int quads_per_thread = 1;
  int lane_bits = 0;  // 2^this lanes have the same quads, and divide the scan of their windows
};

/// Gives the quads of a tensor to threads, neighbours in memory to neighbours. Where the numbers do
/// not come out even, the last quads are given out twice, which keeps warps whole and does no harm.
template <class Access>
class quad_grid {
  using index = typename Access::index;

 public:
  quad_grid(const std::array<index_t, 5>& sizes, bool channels_innermost, quad_sharing sharing)
      : samples_(static_cast<index>(sizes[0])),
        channels_(static_cast<index>(sizes[1])),
        groups_(static_cast<index>(ceil_div(sizes[1], quad_size))),
        extent_{sizes[2], sizes[3], sizes[4]},
        channels_innermost_(channels_innermost),
        sharing_(sharing) {
    // A thread's quads are of different samples, unless different groups would repeat fewer quads.
    const bool by_samples = round_up(samples_, sharing.quads_per_thread) * groups_ <=
                            round_up(groups_, sharing.quads_per_thread) * samples_;
    const index_t samples = ceil_div(samples_, by_samples ? sharing.quads_per_thread : 1);
    first_groups_ = ceil_div(groups_, by_samples ? 1 : sharing.quads_per_thread);
    sample_step_ = static_cast<index>(by_samples ? samples : 0);
    group_step_ = static_cast<index>(by_samples ? 0 : first_groups_.value());
    places_ = samples * first_groups_.value() * sizes[2] * sizes[3] * sizes[4];
  }

  launch_shape launch() const {
    return {ceil_div(places_ << sharing_.lane_bits, pool_threads), pool_threads};
  }
  __device__ __forceinline__ bool channels_innermost() const {
    return Access::packed || channels_innermost_;
  }
  __device__ __forceinline__ int lanes() const { return 1 << sharing_.lane_bits; }
  __device__ __forceinline__ int lane() const { return thread_index() & (lanes() - 1); }

  /// This thread's position, from which `nth_quad` finds its quads.
  __device__ __forceinline__ quad_position<index> place() const {
    auto number = static_cast<index>(min(grid_index() >> sharing_.lane_bits, places_ - 1));
    quad_position<index> own{};
    if (channels_innermost()) own.group = first_groups_.peel(number);
#pragma unroll
    for (int a = 2; a >= 0; --a) own.at[a] = extent_[a].peel(number);
    if (!channels_innermost()) own.group = first_groups_.peel(number);
    own.sample = number;
    return own;
  }

  __device__ __forceinline__ quad_position<index> nth_quad(quad_position<index> own,
                                                           int nth) const {
    own.sample = min(own.sample + nth * sample_step_, samples_ - 1);
    own.group = min(own.group + nth * group_step_, groups_ - 1);
    return own;
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_quad(const Visit& visit) const {
    const quad_position<index> first = place();
#pragma unroll 1
    for (int nth = 0; nth < sharing_.quads_per_thread; ++nth) visit(nth_quad(first, nth));
  }

  /// The number of the (n, c) volume of a quad's `i`th channel.
  __device__ __forceinline__ index_t volume_of(const quad_position<index>& own, int i) const {
    return index_t{own.sample} * channels_ + channel_of<Access>(own.group, i, groups_, channels_);
  }

 private:
  index samples_, channels_, groups_;
  divisor first_groups_;  // the groups that threads' first quads cover
  // NOLINTNEXTLINE(modernize-use-default-member-init): the constructor computes it
  divisor extent_[3];
  bool channels_innermost_;
  quad_sharing sharing_;
  index sample_step_, group_step_;  // from one of a thread's quads to its next
  index_t places_;
};

/// `data + a + b`. An unsigned sum keeps the compiler from making it in 64 bits.
template <class T, class Index>
__device__ __forceinline__ T* cell_of(T* data, Index a, Index b) {
  using bits = std::make_unsigned_t<Index>;
  return data + static_cast<Index>(static_cast<bits>(a) + static_cast<bits>(b));
}

/// The four channels of one sample.
template <class T, class Access>
struct quad_cursor {
  using index = typename Access::index;

  __device__ __forceinline__ T* cell(int channel, index offset) const {
    return cell_of(data, starts[channel], offset);
  }

  __device__ __forceinline__ quad<T> load(index offset) const {
    if constexpr (Access::packed) {
      return load_packet<quad_size>(cell(0, offset));
    } else {
      return {*cell(0, offset), *cell(1, offset), *cell(2, offset), *cell(3, offset)};
    }
  }

  __device__ __forceinline__ void store(index offset, const quad<T>& values) const {
    if constexpr (Access::packed) {
      store_packet(cell(0, offset), values);
    } else {
#pragma unroll
      for (int i = 0; i < quad_size; ++i) *cell(i, offset) = values[i];
    }
  }

  T* data;
  quad<index> starts;
};

/// A tensor that is read or written a quad at a time.
template <class T, class Access>
struct quad_tensor {
  using index = typename Access::index;

  quad_tensor() = default;
  quad_tensor(const volume<T>& v)
      : data(v.data),
        sample_step(static_cast<index>(v.strides[0])),
        channel_step(static_cast<index>(v.strides[1])),
        channels(static_cast<index>(v.sizes[1])),
        groups(static_cast<index>(ceil_div(v.sizes[1], quad_size))) {
    for (std::size_t a = 0; a < 3; ++a) steps[a] = static_cast<index>(v.strides[a + 2]);
  }

  /// The offset of a quad's `i`th channel.
  __device__ __forceinline__ index start(const quad_position<index>& own, int i) const {
    const index channel = channel_of<Access>(own.group, i, groups, channels);
    return own.sample * sample_step + (Access::packed ? channel : channel * channel_step);
  }
  __device__ __forceinline__ quad_cursor<T, Access> of(const quad_position<index>& own) const {
    return {data, {start(own, 0), start(own, 1), start(own, 2), start(own, 3)}};
  }
  __device__ __forceinline__ index offset(const index (&at)[3]) const {
    return at[0] * steps[0] + at[1] * steps[1] + at[2] * steps[2];
  }
  __device__ __forceinline__ quad<T> load(const quad_position<index>& own) const {
    return of(own).load(offset(own.at));
  }
  __device__ __forceinline__ void store(const quad_position<index>& own,
                                        const quad<T>& values) const {
    of(own).store(offset(own.at), values);
  }

  T* data = nullptr;
  index sample_step = 0, channel_step = 0;
  index channels = 0, groups = 0;
  index steps[3]{};
};

}  // namespace gradkern::detail::gpu::pooling
