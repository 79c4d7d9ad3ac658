// Loads and stores of evenly spaced rows, under a mask of the rows that exist.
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

/// Rounds `at(row, lane)`, and stores each row of `mask` as one aligned packet.
template <int Rows, int Lanes, class T, class At>
__device__ __forceinline__ void store_masked(T* first, int step, unsigned mask, const At& at) {
#pragma unroll
  for (int row = 0; row < Rows; ++row, first = advanced(first, step)) {
    packet<T, Lanes> results;
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane)
      results[lane] = narrow<T>(static_cast<accumulator_t<T>>(at(row, lane)));
    if (has_bit(mask, row)) store_packet(first, results);
  }
}

}  // namespace gradkern::detail::gpu
