// The threads that share a row, and how they combine what they found in it.
#pragma once

#include "gradkern/cuda/reduce.cuh"
#include "gradkern/cuda/softmax/math.cuh"

namespace gradkern::detail::gpu::rowwise {

struct maximum {
  template <class S>
  __device__ __forceinline__ S operator()(S a, S b) const {
    return fmax(a, b);
  }
};

/// A block is divided into teams. Runs of 2^`abreast_bits` neighbouring lanes belong to
/// neighbouring teams, so that rows which lie side by side are read together.
struct team_shape {
  /// A power of two, unless the teams that are abreast fill the whole block.
  int size = 1;
  int size_bits = 0;  // rounded up
  int abreast_bits = 0;

  GRADKERN_HOST_DEVICE int abreast() const { return 1 << abreast_bits; }
  /// The threads that a team is spread over.
  GRADKERN_HOST_DEVICE int reach() const { return size << abreast_bits; }
  /// The values that one reduction of `count` passes between the warps of a block.
  GRADKERN_HOST_DEVICE int exchanged(int count) const {
    return reach() > warp_size ? reach() / warp_size * abreast() * count : 0;
  }

  /// This thread's place in its team.
  __device__ __forceinline__ int member() const {
    return (thread_index() >> abreast_bits) & ((1 << size_bits) - 1);
  }
  /// This thread's team's place in the block.
  __device__ __forceinline__ int number() const {
    return (thread_index() >> (size_bits + abreast_bits) << abreast_bits) +
           (thread_index() & (abreast() - 1));
  }

  /// Combines each of `values` over the members that are in this warp.
  template <class S, int Count, class Combine>
  __device__ __forceinline__ void reduce_in_warp(S (&values)[Count], Combine combine) const {
#pragma unroll 1
    for (int distance = abreast(); distance < min(reach(), warp_size); distance *= 2) {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        values[i] = combine(values[i], __shfl_xor_sync(whole_warp, values[i], distance));
      }
    }
  }

  /// The same over all members. Teams that span warps fill the block, and meet in shared memory
  /// that no other reduction uses.
  template <class S, int Count, class Combine>
  __device__ __forceinline__ void reduce(S (&values)[Count], Combine combine, S identity,
                                         S* exchange) const {
    reduce_in_warp(values, combine);
    if (reach() <= warp_size) return;
    const int lane = thread_index() % warp_size;
    const int warp = thread_index() / warp_size;
    const int pitch = exchanged(1);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (lane < abreast()) exchange[i * pitch + warp * abreast() + lane] = values[i];
      values[i] = identity;
    }
    __syncthreads();
#pragma unroll 1
    for (int offer = lane; offer < pitch; offer += warp_size) {
#pragma unroll
      for (int i = 0; i < Count; ++i) values[i] = combine(values[i], exchange[i * pitch + offer]);
    }
    reduce_in_warp(values, combine);
  }
};

}  // namespace gradkern::detail::gpu::rowwise
