// The threads that share one matrix: one thread, part of a warp, a warp or a block.
//
// The size of a group is a run-time value, so that each formula is compiled only once. All its
// threads hold the same scalars, and so take the same branches.
#pragma once

#include <algorithm>
#include <bit>

#include "gradkern/cuda/reduce.cuh"
#include "gradkern/spd/linalg/matrix.hpp"

/// Marks the steps that a formula takes many times. Calling them keeps its kernel small.
#define GRADKERN_OUT_OF_LINE __attribute__((noinline)) __device__ inline

namespace gradkern::detail::spd::device {

using gpu::warp_size;

/// A block of this size leaves each thread 128 registers.
inline constexpr int max_group_size = 512;

/// The size of a group with a thread for each of `count` things: a power of two up to a warp, or
/// else whole warps.
inline int group_size_for(index_t count) {
  if (count <= warp_size) return static_cast<int>(std::bit_ceil(static_cast<unsigned>(count)));
  return static_cast<int>(std::min<index_t>(round_up(count, warp_size), max_group_size));
}

/// Blocks for `count` groups, in a kernel that strides over any more.
inline gpu::launch_shape group_launch(index_t count, int group_size) {
  const int threads = std::max(group_size, 2 * warp_size);
  return {std::min(ceil_div(count, threads / group_size), index_t{1} << 20), threads};
}

/// The calling thread's group.
class thread_group {
 public:
  /// Cuts the block into groups. All its threads call this first.
  __device__ static thread_group partition(int size) {
    if (gpu::thread_index() == 0) size_in_block() = size;
    __syncthreads();
    return {};
  }

  __device__ thread_group() : size(size_in_block()), rank(gpu::thread_index()) {
    if (size > warp_size) return;
    rank &= size - 1;
    lanes_ = gpu::whole_warp >> (warp_size - size) << (gpu::thread_index() % warp_size - rank);
  }

  __device__ int index_in_block() const {
    return size > warp_size ? 0 : gpu::thread_index() >> (__ffs(size) - 1);
  }
  // `for (index_t i = index(); i < total; i += count())` suits any `group_launch`.
  __device__ index_t index() const { return blockIdx.x * per_block() + index_in_block(); }
  __device__ index_t count() const { return gridDim.x * per_block(); }

  __device__ void sync() const {
    if (size > warp_size) return __syncthreads();
    if (size > 1) __syncwarp(lanes_);
  }

  /// Deals out `visit(i)` to the threads, for each i under `total`, with no barrier.
  template <class Visit>
  __device__ __forceinline__ void share(int total, const Visit& visit) const {
#pragma unroll 1
    for (int i = rank; i < total; i += size) visit(i);
  }

  /// The same between two barriers.
  template <class Visit>
  __device__ __forceinline__ void for_each(int total, const Visit& visit) const {
    sync();
    share(total, visit);
    sync();
  }

  // These reductions give each thread the same bits, but do not order memory as `sync` does.
  // `reduce` is out of line so that no product can fuse with its first addition, which would round
  // differently in each thread.
  __device__ double sum(double own) const {
    return size > 1 ? reduce(*this, own, gpu::add{}, 0) : own;
  }
  __device__ double largest(double own) const {
    return size > 1 ? reduce(*this, own, larger{}, -infinity) : own;
  }
  __device__ bool any(bool own) const {
    if (size > warp_size) return __syncthreads_or(own) != 0;
    return size > 1 ? __any_sync(lanes_, own) != 0 : own;
  }

  int size;
  int rank;

 private:
  struct larger {
    __device__ double operator()(double a, double b) const { return fmax(a, b); }
  };

  __device__ static int& size_in_block() {
    __shared__ int size;
    return size;
  }

  __device__ index_t per_block() const {
    return size > warp_size ? 1 : gpu::block_size() >> (__ffs(size) - 1);
  }

  template <class Combine>
  static GRADKERN_OUT_OF_LINE double reduce(thread_group group, double value, Combine combine,
                                            double identity) {
    if (group.size > warp_size) return gpu::block_reduce(value, combine, identity);
    for (int distance = group.size / 2; distance > 0; distance /= 2) {
      value = combine(value, __shfl_xor_sync(group.lanes_, value, distance));
    }
    return value;
  }

  unsigned lanes_ = gpu::whole_warp;
};

/// Calls `write(i, read(i))` for each i in [begin, end). The compiler must assume that a write
/// aliases the next read, which would serialise the loads. So the reads are issued `Run` at a time.
template <int Run = 4, class Read, class Write>
__device__ __forceinline__ void read_ahead(int begin, int end, const Read& read,
                                           const Write& write) {
  int i = begin;
#pragma unroll 1
  for (; i + Run <= end; i += Run) {
    decltype(read(i)) values[Run];
#pragma unroll
    for (int k = 0; k < Run; ++k) values[k] = read(i + k);
#pragma unroll
    for (int k = 0; k < Run; ++k) write(i + k, values[k]);
  }
#pragma unroll 1
  for (; i < end; ++i) write(i, read(i));
}

}  // namespace gradkern::detail::spd::device
