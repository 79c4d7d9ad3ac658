// Reductions across threads, always in the same order. Every thread gets the result.
#pragma once

#include "gradkern/cuda/index.cuh"
#include "gradkern/cuda/queue.cuh"

namespace gradkern::detail::gpu {

struct add {
  template <class S>
  __device__ __forceinline__ S operator()(S a, S b) const {
    return a + b;
  }
};

/// Reduces each aligned group of `lanes` lanes, a power of two, by a butterfly of shuffles. The
/// whole warp must call it.
template <class S, class Combine = add>
__device__ __forceinline__ S warp_reduce(S value, Combine combine = {}, int lanes = warp_size) {
#pragma unroll
  for (int distance = warp_size / 2; distance > 0; distance /= 2) {
    if (distance < lanes) value = combine(value, __shfl_xor_sync(whole_warp, value, distance));
  }
  return value;
}

/// Reduces a block of whole warps. Every thread must call it.
template <class S, class Combine = add>
__device__ __forceinline__ S block_reduce(S value, Combine combine = {}, S identity = 0) {
  __shared__ S of_warp[warp_size];
  const int lane = thread_index() % warp_size;
  value = warp_reduce(value, combine);
  __syncthreads();  // the last call's readers are done
  if (lane == 0) of_warp[thread_index() / warp_size] = value;
  __syncthreads();
  return warp_reduce(lane < block_size() / warp_size ? of_warp[lane] : identity, combine);
}

}  // namespace gradkern::detail::gpu
