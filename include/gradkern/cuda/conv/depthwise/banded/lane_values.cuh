// A tile of targets in a warp's registers, where the tensor cores leave it. The bias, the epilogue
// and the moments all work on it there, and other tensors' cells come and go through shared memory.
#pragma once

#include "gradkern/cuda/conv/depthwise/banded/tiles.cuh"
#include "gradkern/cuda/packets.cuh"

namespace gradkern::detail::gpu::depthwise::banded {

/// A lane's values of a tile: for each fragment, a word of an upper row and one of a lower row.
struct lane_values {
  static constexpr int count = 4 * tile_fragments;
  float values[count];

  static __device__ __forceinline__ int row_of(int i) { return lane_index() / 4 + i / 2 % 2 * 8; }
  static __device__ __forceinline__ int cell_of(int i) {
    return lane_index() % 4 * 2 + i / 4 * fragment_cells + i % 2;
  }

  // These have a bit for each value in the first so many rows of a tile, and cells of its rows.
  static __device__ __forceinline__ unsigned in_rows(int rows) {
    return (row_of(0) < rows ? 0x3333U : 0U) | (row_of(2) < rows ? 0xccccU : 0U);
  }
  static __device__ __forceinline__ unsigned in_cells(int cells) {
    unsigned mask = 0;
#pragma unroll
    for (int i = 0; i < count; ++i) mask |= cell_of(i) < cells ? 1U << i : 0U;
    return mask;
  }

  /// False if any value is not finite, and seldom otherwise.
  __device__ __forceinline__ bool have_finite_sum() const {
    float sums[4]{};
#pragma unroll
    for (int i = 0; i < count; ++i) sums[i % 4] = i < 4 ? values[i] : sums[i % 4] + values[i];
    return isfinite((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
};

/// The word of a tile in `target_buffers` that holds a lane's value `i`.
__device__ __forceinline__ unsigned& word_at(unsigned* tile, int i) {
  unsigned* first = tile + lane_values::row_of(0) * target_buffers::pitch + lane_index() % 4;
  return first[i / 2 % 2 * 8 * target_buffers::pitch + i / 4 * fragment_words];
}

template <class T>
__device__ __forceinline__ void load_values(unsigned* tile, float (&values)[lane_values::count]) {
#pragma unroll
  for (int i = 0; i < lane_values::count; ++i)
    values[i] = gpu::bit_cast<raw_packet<T, 2>>(word_at(tile, i))[i % 2];
}

template <class T>
__device__ __forceinline__ void store_values(unsigned* tile,
                                             const float (&values)[lane_values::count]) {
#pragma unroll
  for (int i = 0; i < lane_values::count; i += 2)
    word_at(tile, i) = rounded_pair<T>(values[i], values[i + 1]);
}

}  // namespace gradkern::detail::gpu::depthwise::banded
