// The threads that share a row, and how they combine what they found in it.
#pragma once

#include "gradkern/cuda/math.cuh"
#include "gradkern/cuda/reduce.cuh"
#include "gradkern/ops/softmax/formulas.hpp"

namespace gradkern::detail::gpu::rowwise {

template <class T, softmax_op Op>
using formula_for = softmax_formula_for<thread_math<T>, Op>;

template <class Formula>
using element_of = typename Formula::math::element;

struct maximum {
  template <class S>
  __device__ __forceinline__ S operator()(S a, S b) const {
    return fmax(a, b);
  }
};

/// How a block is divided into groups, one for each row. 2^`interleave_bits` groups are interleaved
/// lane by lane, so that the loads of rows which lie side by side coalesce.
struct row_threads {
  /// The threads of a group: a power of two, unless the interleaved groups fill the whole block.
  int size = 1;
  int size_bits = 0;  // log2(size), rounded up
  int interleave_bits = 0;

  GRADKERN_HOST_DEVICE int interleaved() const { return 1 << interleave_bits; }
  /// The threads that a group is spread over.
  GRADKERN_HOST_DEVICE int reach() const { return size << interleave_bits; }
  /// How many values pass through shared memory when each thread reduces `count` of them.
  GRADKERN_HOST_DEVICE int exchanged(int count) const {
    return reach() > warp_size ? reach() / warp_size * interleaved() * count : 0;
  }

  /// This thread's place in its group.
  __device__ __forceinline__ int rank_in_group() const {
    return (thread_index() >> interleave_bits) & ((1 << size_bits) - 1);
  }
  /// This thread's group's place in the block.
  __device__ __forceinline__ int number() const {
    return (thread_index() >> (size_bits + interleave_bits) << interleave_bits) +
           (thread_index() & (interleaved() - 1));
  }

  /// Combines each of `values` over those of the group's threads that are in this warp.
  template <class S, int Count, class Combine>
  __device__ __forceinline__ void reduce_in_warp(S (&values)[Count], Combine combine) const {
#pragma unroll 1
    for (int distance = interleaved(); distance < min(reach(), warp_size); distance *= 2) {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        values[i] = combine(values[i], __shfl_xor_sync(whole_warp, values[i], distance));
      }
    }
  }

  /// The same over a whole group. Groups that span warps fill the block, and meet in `exchange`.
  /// No other reduction may use that shared memory, since no barrier follows the reads.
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
      if (lane < interleaved()) exchange[i * pitch + warp * interleaved() + lane] = values[i];
      values[i] = identity;
    }
    __syncthreads();
#pragma unroll 1
    for (int entry = lane; entry < pitch; entry += warp_size) {
#pragma unroll
      for (int i = 0; i < Count; ++i) values[i] = combine(values[i], exchange[i * pitch + entry]);
    }
    reduce_in_warp(values, combine);
  }
};

}  // namespace gradkern::detail::gpu::rowwise
