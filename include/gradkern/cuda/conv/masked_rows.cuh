// Loads of evenly spaced rows into registers, under a mask of the rows that exist.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gradkern/cuda/element.cuh"

namespace gradkern::detail::gpu {

__device__ __forceinline__ bool has_bit(unsigned mask, int i) {
  return (mask >> i & 1) != 0;
}

/// `Lanes` neighbouring elements as they were loaded, or zeros. 16-bit elements stay packed in
/// their words until they are used: unpacking them at once would make the thread wait for each load
/// before it issues the next.
template <class T, int Lanes>
class raw_packet {
 public:
  __device__ __forceinline__ void load(const T* from) {
    if constexpr (sizeof(T) * Lanes == 2) {
      words_[0] = *reinterpret_cast<const std::uint16_t*>(from);
    } else {
      words_ = load_packet<count>(reinterpret_cast<const word*>(from));
    }
  }

  __device__ __forceinline__ accumulator_t<T> operator[](int lane) const {
    if constexpr (sizeof(T) == 2) {
      return widen(bit_cast<T>(static_cast<std::uint16_t>(words_[lane / 2] >> lane % 2 * 16)));
    } else {
      return words_[lane];
    }
  }

 private:
  using word = std::conditional_t<sizeof(T) == 2, unsigned, T>;
  static constexpr int count = sizeof(T) == 2 ? (Lanes + 1) / 2 : Lanes;

  packet<word, count> words_{};
};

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
