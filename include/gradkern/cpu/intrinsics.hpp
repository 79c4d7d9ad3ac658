// What xsimd lacks, in the oldest version that we support: tails and shuffles. This is the only
// file with intrinsics or compiler vector builtins.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <xsimd/xsimd.hpp>

#include "gradkern/core/integer.hpp"
#include "gradkern/cpu/unroll.hpp"

namespace gradkern::detail {

#if defined(__AVX2__)
/// All ones in the first `count` 32-bit lanes.
inline __m256i first_words(index_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
#endif

/// Loads `count` elements, from 0 to a whole vector, and zeros the other lanes. It touches no
/// other memory.
template <class Batch, class T = typename Batch::value_type>
GRADKERN_INLINE inline Batch load_first(const T* from, index_t count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(Batch) == 64) {
    const unsigned mask = (1U << count) - 1;
    if constexpr (sizeof(T) == 4) return _mm512_maskz_loadu_ps(static_cast<__mmask16>(mask), from);
    if constexpr (sizeof(T) == 8) return _mm512_maskz_loadu_pd(static_cast<__mmask8>(mask), from);
  }
#endif
#if defined(__AVX2__)
  if constexpr (sizeof(Batch) == 32) {
    if constexpr (sizeof(T) == 4) return _mm256_maskload_ps(from, first_words(count));
    if constexpr (sizeof(T) == 8) return _mm256_maskload_pd(from, first_words(2 * count));
  }
#endif
  T lanes[Batch::size] = {};
  unroll<Batch::size>([&](auto i) GRADKERN_INLINE {
    if (i < count) lanes[i] = from[i];
  });
  return Batch::load_unaligned(lanes);
}

/// Stores the first `count` lanes, from none to all. It touches no other memory.
template <class Batch, class T = typename Batch::value_type>
GRADKERN_INLINE inline void store_first(T* to, Batch value, index_t count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(Batch) == 64) {
    const unsigned mask = (1U << count) - 1;
    if constexpr (sizeof(T) == 4) _mm512_mask_storeu_ps(to, static_cast<__mmask16>(mask), value);
    if constexpr (sizeof(T) == 8) _mm512_mask_storeu_pd(to, static_cast<__mmask8>(mask), value);
    return;
  }
#endif
  // AVX2 has a masked store, but before Zen 4 AMD's takes longer than this.
  if (count == Batch::size) return value.store_unaligned(to);
  T lanes[Batch::size];
  value.store_unaligned(lanes);
  unroll<Batch::size - 1>([&](auto i) GRADKERN_INLINE {
    if (i < count) to[i] = lanes[i];
  });
}

/// Makes the compiler load a value once. GCC would fold the load into each instruction that uses
/// it.
template <class Batch>
GRADKERN_INLINE inline Batch in_register(Batch value) {
#if defined(__x86_64__)
  asm("" : "+v"(value.data));
#endif
  return value;
}

/// The same for an address or a running offset, which GCC would rebuild or unroll, and spill.
template <class Word>
requires std::is_scalar_v<Word> GRADKERN_INLINE inline Word in_register(Word word) {
  asm("" : "+r"(word));
  return word;
}

/// Asks the L2 cache for the line at `address`, which need not exist.
GRADKERN_INLINE inline void prefetch(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

template <class Pick, class Batch, int... Lane>
GRADKERN_INLINE inline Batch shuffle_lanes(Batch a, Batch b,
                                           std::integer_sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(a.data, b.data, Pick{}(Lane)...);
}

/// Lane `i` of the result is lane `pick(i)` of `a` followed by `b`. `pick` captures nothing.
template <class Batch, class Pick>
GRADKERN_INLINE inline Batch shuffle(Batch a, Batch b, Pick /*pick*/) {
  return shuffle_lanes<Pick>(a, b, std::make_integer_sequence<int, Batch::size>{});
}

}  // namespace gradkern::detail
