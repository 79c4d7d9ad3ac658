// Packets of stored elements, on their way to and from accumulators.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gradkern/cuda/element.cuh"

namespace gradkern::detail::gpu {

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
    if constexpr (std::is_same_v<T, bfloat16>) {
      return bit_cast<float>(lane % 2 == 0 ? words_[lane / 2] << 16
                                           : words_[lane / 2] & 0xffff0000U);
    } else if constexpr (sizeof(T) == 2) {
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

/// The bits of two 16-bit elements.
template <class T>
__device__ __forceinline__ unsigned rounded_pair(float low, float high) {
  return std::is_same_v<T, bfloat16> ? pack_bf16(low, high) : pack_f16(low, high);
}

/// The bits of a whole packet of `T`, rounded from `wide`. 16-bit elements are converted in pairs.
template <class T>
__device__ __forceinline__ packet<unsigned, 4> rounded_words(
    const accumulator_t<T> (&wide)[packet_size<T>]) {
  if constexpr (sizeof(T) == 2) {
    packet<unsigned, 4> pairs;
#pragma unroll
    for (int i = 0; i < 4; ++i) pairs[i] = rounded_pair<T>(wide[2 * i], wide[2 * i + 1]);
    return pairs;
  } else {
    return gpu::bit_cast<packet<unsigned, 4>>(wide);
  }
}

/// Rounds and stores neighbouring elements. `to` must be aligned to them all.
template <class T, int Lanes>
__device__ __forceinline__ void store_rounded(T* to, const accumulator_t<T> (&wide)[Lanes]) {
  if constexpr (Lanes == packet_size<T>) {
    store_words(to, rounded_words<T>(wide).values);
  } else if constexpr (sizeof(T) == 2 && Lanes > 1) {
    packet<unsigned, Lanes / 2> pairs;
#pragma unroll
    for (int i = 0; i < Lanes / 2; ++i) pairs[i] = rounded_pair<T>(wide[2 * i], wide[2 * i + 1]);
    store_packet(reinterpret_cast<unsigned*>(to), pairs);
  } else {
    packet<T, Lanes> narrowed;
#pragma unroll
    for (int i = 0; i < Lanes; ++i) narrowed[i] = gpu::narrow<T>(wide[i]);
    store_packet(to, narrowed);
  }
}

}  // namespace gradkern::detail::gpu
