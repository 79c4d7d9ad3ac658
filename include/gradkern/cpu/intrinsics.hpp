// What xsimd lacks, in the oldest version that we support: tails, 16-bit conversions and shuffles.
// This is the only file with intrinsics or compiler vector builtins.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include <xsimd/xsimd.hpp>

#include "gradkern/core/half.hpp"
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

/// Copies fewer than `Lanes` elements, with one move for each bit of `count`.
template <int Lanes, class T>
GRADKERN_INLINE inline void copy_first(T* to, const T* from, index_t count) {
  unroll<std::countr_zero(unsigned{Lanes})>([&](auto i) GRADKERN_INLINE {
    constexpr index_t run = Lanes / 2 >> i;
    const index_t first = count & (Lanes - 2 * run);
    if ((count & run) != 0) std::memcpy(to + first, from + first, run * sizeof *to);
  });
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
  copy_first<Batch::size>(to, lanes, count);
}

/// Whether `store_streaming` is more than a plain store.
template <class Batch>
inline constexpr bool can_stream = sizeof(Batch) >= 32;

/// Stores to an aligned address without first reading its cache line, or keeping it. The thread
/// must call `end_streaming` before another may read what it wrote.
template <class Batch, class T = typename Batch::value_type>
GRADKERN_INLINE inline void store_streaming(T* to, Batch value) {
  [[maybe_unused]] auto* floats = reinterpret_cast<float*>(to);
#if defined(__AVX512F__)
  if constexpr (sizeof(Batch) == 64) return _mm512_stream_ps(floats, std::bit_cast<__m512>(value));
#endif
#if defined(__AVX__)
  if constexpr (sizeof(Batch) == 32) return _mm256_stream_ps(floats, std::bit_cast<__m256>(value));
#endif
  value.store_aligned(to);
}

inline void end_streaming() {
#if defined(__AVX__)
  _mm_sfence();
#endif
}

/// The compiler's own vectors, which convert between widths and have the operators of scalars.
template <class T, int Lanes>
struct builtin_vector {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias
  typedef T type __attribute__((vector_size(sizeof(T) * Lanes)));
};
template <int Lanes>
using halves = typename builtin_vector<std::uint16_t, Lanes>::type;
template <int Lanes>
using words = typename builtin_vector<std::uint32_t, Lanes>::type;

template <int Lanes>
GRADKERN_INLINE inline halves<Lanes> load_halves(const void* from) {
  halves<Lanes> bits;
  std::memcpy(&bits, from, sizeof bits);
  return bits;
}

template <int Lanes>
GRADKERN_INLINE inline void store_halves(void* to, halves<Lanes> bits) {
  std::memcpy(to, &bits, sizeof bits);
}

/// `load_first` for 16-bit elements, which stay as bits.
template <int Lanes, class Format>
GRADKERN_INLINE inline halves<Lanes> load_halves(const half<Format>* from, index_t count) {
#if defined(__AVX512BW__) && defined(__AVX512VL__)
  if constexpr (Lanes == 16) {
    const auto mask = static_cast<__mmask16>((1U << count) - 1);
    return std::bit_cast<halves<Lanes>>(_mm256_maskz_loadu_epi16(mask, from));
  }
#endif
#if defined(__AVX2__)
  if constexpr (Lanes == 8) {  // Masks select whole pairs, so an odd element comes by itself.
    const __m128i mask = _mm256_castsi256_si128(first_words(count >> 1));
    const auto pairs =
        std::bit_cast<halves<Lanes>>(_mm_maskload_epi32(reinterpret_cast<const int*>(from), mask));
    if ((count & 1) == 0) return pairs;
    const auto is_last = halves<8>{1, 2, 3, 4, 5, 6, 7, 8} == static_cast<std::uint16_t>(count);
    return pairs | (std::bit_cast<halves<Lanes>>(is_last) & from[count - 1].bits());
  }
#endif
  halves<Lanes> bits = {};
  unroll<Lanes>([&](auto i) GRADKERN_INLINE {
    if (i < count) bits[i()] = from[i].bits();
  });
  return bits;
}

/// `store_first` for the same.
template <int Lanes, class Format>
GRADKERN_INLINE inline void store_halves(half<Format>* to, halves<Lanes> bits, index_t count) {
#if defined(__AVX512BW__) && defined(__AVX512VL__)
  if constexpr (Lanes == 16) {
    const auto mask = static_cast<__mmask16>((1U << count) - 1);
    return _mm256_mask_storeu_epi16(to, mask, std::bit_cast<__m256i>(bits));
  }
#endif
  if (count == Lanes) return store_halves<Lanes>(to, bits);
  half<Format> lanes[std::size_t{Lanes}];
  store_halves<Lanes>(lanes, bits);
  copy_first<Lanes>(to, lanes, count);
}

// Below, the AVX-512 calls take a full mask because g++ 12 warns inside those that take none.

/// Converts 16-bit elements to floats, exactly.
template <class Format, class Batch, int Lanes = Batch::size>
GRADKERN_INLINE inline Batch widen_lanes(halves<Lanes> bits) {
  using real = typename builtin_vector<float, Lanes>::type;
  [[maybe_unused]] constexpr bool ieee = std::is_same_v<Format, f16_format>;
#if defined(__AVX512F__)
  if constexpr (Lanes == 16) {
    const auto packed = std::bit_cast<__m256i>(bits);
    if constexpr (ieee) return _mm512_maskz_cvtph_ps(0xffff, packed);
    return Format::template decode<real>(
        std::bit_cast<words<Lanes>>(_mm512_maskz_cvtepu16_epi32(0xffff, packed)));
  }
#endif
#if defined(__F16C__)
  if constexpr (Lanes == 8 && ieee) return _mm256_cvtph_ps(std::bit_cast<__m128i>(bits));
#endif
#if defined(__AVX2__)
  if constexpr (Lanes == 8 && !ieee) {  // The broadcast is part of the load, which leaves one step.
    const __m256i twice = _mm256_broadcastsi128_si256(std::bit_cast<__m128i>(bits));
    const words<8> spread = words<8>{0, 1, 2, 3, 4, 5, 6, 7} * 0x02020000U + 0x01008080U;
    return _mm256_castsi256_ps(_mm256_shuffle_epi8(twice, std::bit_cast<__m256i>(spread)));
  }
#endif
#if defined(__aarch64__)
  if constexpr (ieee) return vcvt_f32_f16(std::bit_cast<float16x4_t>(bits));
#endif
  return std::bit_cast<Batch>(
      Format::template decode<real>(__builtin_convertvector(bits, words<Lanes>)));
}

/// Rounds floats to 16-bit elements, to nearest even.
template <class Format, class Batch, int Lanes = Batch::size>
GRADKERN_INLINE inline halves<Lanes> narrow_lanes(Batch value) {
  using real = typename builtin_vector<float, Lanes>::type;
  [[maybe_unused]] constexpr bool ieee = std::is_same_v<Format, f16_format>;
#if defined(__AVX512F__)
  if constexpr (Lanes == 16 && ieee) {
    return std::bit_cast<halves<Lanes>>(
        _mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT));
  }
#endif
#if defined(__F16C__)
  if constexpr (Lanes == 8 && ieee) {
    return std::bit_cast<halves<Lanes>>(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }
#endif
#if defined(__aarch64__)
  if constexpr (ieee) return std::bit_cast<halves<Lanes>>(vcvt_f16_f32(value));
#endif
  const auto bits = Format::template encode<words<Lanes>>(std::bit_cast<real>(value));
#if defined(__AVX2__)
  if constexpr (Lanes == 8) {
    const auto wide = std::bit_cast<__m256i>(bits);
    return std::bit_cast<halves<Lanes>>(
        _mm_packus_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1)));
  }
#endif
  return __builtin_convertvector(bits, halves<Lanes>);
}

/// Makes the compiler put a value in a register here, and forget how it was made. GCC would fold a
/// load into each instruction that uses it, or a product into a later sum.
template <class Batch>
GRADKERN_INLINE inline Batch in_register(Batch value) {
#if defined(__x86_64__)
  // On xsimd's emulated architecture, it is no register.
  constexpr bool is_array = requires {
    value.data.size();
  };
  if constexpr (!is_array) asm("" : "+v"(value.data));
#endif
  return value;
}

/// The same for an address or a running offset, which GCC would rebuild or unroll, and spill.
template <class Word>
requires std::is_scalar_v<Word> GRADKERN_INLINE inline Word in_register(Word word) {
  asm("" : "+r"(word));
  return word;
}

/// A scalar in every lane, as the factor of a multiply. NEON then multiplies by a lane of its
/// register, where a load that broadcasts would take a turn in the vector units.
template <class Batch>
GRADKERN_INLINE inline Batch as_factor(typename Batch::value_type value) {
#if defined(__aarch64__)
  asm("" : "+w"(value));
#endif
  return Batch(value);
}

/// Keeps the next step of a micro-kernel after this one. For AArch64, GCC moves loads up before it
/// counts registers, and would spill a tile that fills them.
GRADKERN_INLINE inline void end_step() {
#if defined(__aarch64__)
  asm volatile("");
#endif
}

/// Asks the cache of that `Level` for the line at `address`, which need not exist.
template <int Level = 2>
GRADKERN_INLINE inline void prefetch(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 4 - Level);
}

template <class Batch>
using builtin_for = typename builtin_vector<typename Batch::value_type, Batch::size>::type;

/// For shuffles, single lanes and `?:`. GCC 12 puts a needless comparison before each of xsimd's
/// selects.
template <class Batch>
GRADKERN_INLINE inline builtin_for<Batch> as_builtin(Batch value) {
  return std::bit_cast<builtin_for<Batch>>(value);
}

/// `next > old ? next : old` in each lane, so `old` at a tie or a NaN. That is x86's instruction,
/// which GCC does not see in the expression. xsimd's `max` leaves those cases open.
template <class Batch>
GRADKERN_INLINE inline Batch first_maximum(Batch old, Batch next) {
  [[maybe_unused]] constexpr bool is_float = sizeof(typename Batch::value_type) == 4;
#if defined(__AVX512F__)
  if constexpr (sizeof(Batch) == 64 && is_float) return _mm512_maskz_max_ps(0xffff, next, old);
#endif
#if defined(__AVX__)
  if constexpr (sizeof(Batch) == 32 && is_float) return _mm256_max_ps(next, old);
#endif
  return std::bit_cast<Batch>(as_builtin(next) > as_builtin(old) ? as_builtin(next)
                                                                 : as_builtin(old));
}

template <class Batch, class LaneOf, int... Lane>
GRADKERN_INLINE inline Batch build_lanes(const LaneOf& lane_of,
                                         std::integer_sequence<int, Lane...> /*lanes*/) {
  return std::bit_cast<Batch>(builtin_for<Batch>{lane_of(Lane)...});
}

/// Lane `i` of the result is `lane_of(i)`. It is built in registers, because a vector load of
/// scalars that were just stored would stall.
template <class Batch, class LaneOf>
GRADKERN_INLINE inline Batch build(const LaneOf& lane_of) {
  return build_lanes<Batch>(lane_of, std::make_integer_sequence<int, Batch::size>{});
}

template <class Pick, class Batch, int... Lane>
GRADKERN_INLINE inline Batch shuffle_lanes(Batch a, Batch b,
                                           std::integer_sequence<int, Lane...> /*lanes*/) {
  return std::bit_cast<Batch>(
      __builtin_shufflevector(as_builtin(a), as_builtin(b), Pick{}(Lane)...));
}

/// Lane `i` of the result is lane `pick(i)` of `a` followed by `b`. `pick` captures nothing.
template <class Batch, class Pick>
GRADKERN_INLINE inline Batch shuffle(Batch a, Batch b, Pick /*pick*/) {
  return shuffle_lanes<Pick>(a, b, std::make_integer_sequence<int, Batch::size>{});
}

}  // namespace gradkern::detail
