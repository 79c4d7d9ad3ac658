// Loads of evenly spaced rows into registers, under a mask of the rows that exist.
#pragma once

#include "gradkern/cuda/packets.cuh"

namespace gradkern::detail::gpu {

__device__ __forceinline__ bool has_bit(unsigned mask, int i) {
  return (mask >> i & 1) != 0;
}

/// Loads row `i` from `first + i * step` if bit `i` of `mask` is set, and zeroes it otherwise.
template <class T, int Lanes, int Count>
__device__ __forceinline__ void load_masked(raw_packet<T, Lanes> (&rows)[Count], const T* first,
                                            int step, unsigned mask) {
#pragma unroll
  for (int i = 0; i < Count; ++i, first = advanced(first, step)) {
    rows[i] = {};
    if (has_bit(mask, i)) rows[i].load(first);
  }
}

}  // namespace gradkern::detail::gpu
