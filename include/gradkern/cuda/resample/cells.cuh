// Neighbouring cells that one instruction loads or stores, as accumulators.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gradkern/cuda/element.cuh"

namespace gradkern::detail::gpu::resampling {

inline constexpr int block_threads = 256;

/// 16-bit cells travel as words, since a pair converts in fewer instructions than two halves do.
/// The default is all zeros.
template <class T, int Count>
class cell_run {
  using scalar = accumulator_t<T>;
  static constexpr bool in_pairs = sizeof(T) == 2 && Count > 1;
  static constexpr int units = in_pairs ? Count / 2 : Count;
  using unit = std::conditional_t<in_pairs, unsigned, T>;

 public:
  /// Both need `first` to be aligned to the whole run.
  __device__ __forceinline__ void load(const T* first) {
    stored_ = load_packet<units>(reinterpret_cast<const unit*>(first));
  }
  __device__ __forceinline__ static void store(T* first, const scalar (&values)[Count]) {
    packet<unit, units> narrowed;
#pragma unroll
    for (int i = 0; i < units; ++i) {
      if constexpr (!in_pairs) {
        narrowed[i] = gpu::narrow<T>(values[i]);
      } else if constexpr (std::is_same_v<T, bfloat16>) {
        narrowed[i] = pack_bf16(values[2 * i], values[2 * i + 1]);
      } else {
        narrowed[i] = pack_f16(values[2 * i], values[2 * i + 1]);
      }
    }
    if constexpr (sizeof narrowed == 16) {
      store_words(first, gpu::bit_cast<packet<unsigned>>(narrowed).values);
    } else {
      store_packet(reinterpret_cast<unit*>(first), narrowed);
    }
  }

  __device__ __forceinline__ scalar operator[](int i) const {
    if constexpr (!in_pairs) {
      return widen(stored_[i]);
    } else if constexpr (std::is_same_v<T, bfloat16>) {
      return gpu::bit_cast<float>(i % 2 == 0 ? stored_[i / 2] << 16 : stored_[i / 2] & 0xffff0000U);
    } else {
      return unpack_f16(static_cast<std::uint16_t>(stored_[i / 2] >> (i % 2 * 16)));
    }
  }

 private:
  packet<unit, units> stored_{};
};

}  // namespace gradkern::detail::gpu::resampling
