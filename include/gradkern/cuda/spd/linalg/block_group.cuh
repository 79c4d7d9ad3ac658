// Threads of one block that work together: one thread, part of a warp, a warp or the whole block.
#pragma once

#include "gradkern/cuda/reduce.cuh"
#include "gradkern/spd/linalg/numbers.hpp"

/// Marks the steps that a formula takes many times. Calling them keeps its kernel small.
#define GRADKERN_OUT_OF_LINE __attribute__((noinline)) __device__ inline

namespace gradkern::detail::spd::device {

using gpu::warp_size;

struct larger {
  __device__ double operator()(double a, double b) const { return fmax(a, b); }
};

/// The calling thread's group, in a block that is cut into groups of one size.
class block_group {
 public:
  /// `threads` is a power of two up to a warp, or else the size of the block.
  __device__ explicit block_group(int threads) : size(threads), rank(gpu::thread_index()) {
    if (size > warp_size) return;
    rank &= size - 1;
    lanes_ = gpu::whole_warp >> (warp_size - size) << (gpu::thread_index() % warp_size - rank);
  }

  __device__ int index_in_block() const {
    return size > warp_size ? 0 : gpu::thread_index() >> (__ffs(size) - 1);
  }
  __device__ int per_block() const {
    return size > warp_size ? 1 : gpu::block_size() >> (__ffs(size) - 1);
  }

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

  // These reductions give each thread the same bits, but only those of a whole block order memory
  // as `sync` does.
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

  /// It is out of line so that no product can fuse with its first addition, which would round
  /// differently in each thread.
  template <class Combine>
  static GRADKERN_OUT_OF_LINE double reduce(block_group group, double value, Combine combine,
                                            double identity) {
    if (group.size > warp_size) return gpu::block_reduce(value, combine, identity);
    for (int distance = group.size / 2; distance > 0; distance /= 2) {
      value = combine(value, __shfl_xor_sync(group.lanes_, value, distance));
    }
    return value;
  }

  int size;
  int rank;

 private:
  unsigned lanes_ = gpu::whole_warp;
};

}  // namespace gradkern::detail::spd::device
