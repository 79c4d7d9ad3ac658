// Loads fragments whose depth runs over positions, as the weight gradient needs them. A patch has
// its channels innermost, so the load must transpose.
#pragma once

#include "gradkern/cuda/conv/mma/math.cuh"

namespace gradkern::detail::gpu::mma {

/// Reads 16 channels by one step of positions, and gives a lane the word pairs of rows g and g + 8.
/// `ldmatrix` transposes 16-bit elements, and wider ones are read by plain loads.
template <class T>
struct transposed_reader {
  /// The bytes that one access takes from each position.
  static constexpr int span = sizeof(T) == 2 ? 16 : 32;
  static constexpr int reads = sizeof(T) == 4 ? 2 : 1;

  // These give the position and the channel at which a lane's reads start.
  __device__ static int position(int lane, int read) {
    return sizeof(T) == 2 ? lane % 8 + lane / 16 * 8 : lane % 4 + 4 * read;
  }
  __device__ static int channel(int lane) {
    return sizeof(T) == 2 ? lane / 8 % 2 * 8 : lane / 4 * 2;
  }

  /// Sums are stored by *slot*, so that the two of a lane are neighbours: of each 16 slots, 2g has
  /// row g and 2g + 1 has row g + 8. This gives the channel that a slot belongs to.
  __device__ static int channel_in(int slot) {
    return sizeof(T) == 2 ? (slot & ~15) | (slot >> 1 & 7) | (slot & 1) << 3 : slot;
  }

  __device__ __forceinline__ static packet<word_pair, 2> read(const unsigned char* patch,
                                                              const int (&offsets)[reads]) {
    if constexpr (sizeof(T) == 2) {
      unsigned words[4];
      load_transposed(words, patch + offsets[0]);
      return {{{{words[0], words[2]}}, {{words[1], words[3]}}}};
    } else if constexpr (sizeof(T) == 4) {
      const word_pair near = *reinterpret_cast<const word_pair*>(patch + offsets[0]);
      const word_pair far = *reinterpret_cast<const word_pair*>(patch + offsets[1]);
      return {{{{near[0], far[0]}}, {{near[1], far[1]}}}};
    } else {
      return *reinterpret_cast<const packet<word_pair, 2>*>(patch + offsets[0]);
    }
  }
};

}  // namespace gradkern::detail::gpu::mma
