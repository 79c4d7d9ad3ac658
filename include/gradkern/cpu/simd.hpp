// Vectors of accumulators over elements of any dtype, and the shuffles that reduce and reorder
// them.
#pragma once

#include <bit>
#include <cstddef>
#include <type_traits>

#include "gradkern/core/dtype.hpp"
#include "gradkern/cpu/arch.hpp"
#include "gradkern/cpu/intrinsics.hpp"
#include "gradkern/cpu/unroll.hpp"

namespace gradkern::detail {

/// Kernels reach memory through this, so that one kernel serves every dtype `T`.
template <class T, class Arch>
struct simd {
  using scalar = accumulator_t<T>;
  using batch = xsimd::batch<scalar, Arch>;
  static constexpr int lanes = batch::size;

  GRADKERN_INLINE static batch load(const T* from) { return batch::load_unaligned(from); }
  GRADKERN_INLINE static void store(T* to, batch value) { value.store_unaligned(to); }

  /// The first `count` lanes only, for `count` from 0 to `lanes`. The others load as zero.
  GRADKERN_INLINE static batch load(const T* from, index_t count) {
    return load_first<batch>(from, count);
  }
  GRADKERN_INLINE static void store(T* to, batch value, index_t count) {
    store_first(to, value, count);
  }
};

/// 16-bit elements widen to float as they load, and round to nearest even as they store.
template <class Format, class Arch>
struct simd<half<Format>, Arch> {
  using scalar = float;
  using batch = xsimd::batch<scalar, Arch>;
  static constexpr int lanes = batch::size;

  GRADKERN_INLINE static batch load(const half<Format>* from) {
    return widen_lanes<Format, batch>(load_halves<lanes>(from));
  }
  GRADKERN_INLINE static void store(half<Format>* to, batch value) {
    store_halves<lanes>(to, narrow_lanes<Format>(value));
  }

  GRADKERN_INLINE static batch load(const half<Format>* from, index_t count) {
    return widen_lanes<Format, batch>(load_halves<lanes>(from, count));
  }
  GRADKERN_INLINE static void store(half<Format>* to, batch value, index_t count) {
    store_halves<lanes>(to, narrow_lanes<Format>(value), count);
  }
};

/// Combines all lanes in a fixed tree, and leaves the result in every lane.
template <class Batch, class Combine, int Distance = Batch::size / 2>
GRADKERN_INLINE inline Batch fold_lanes(Batch value, Combine combine) {
  if constexpr (Distance == 0) {
    return value;
  } else {
    const Batch partner = shuffle(value, value, [](int lane) { return lane ^ Distance; });
    return fold_lanes<Batch, Combine, Distance / 2>(combine(value, partner), combine);
  }
}

template <class Batch>
GRADKERN_INLINE inline auto sum_lanes(Batch value) {
  return fold_lanes(value, [](Batch a, Batch b) { return a + b; }).get(0);
}

/// Lanes `Parity`, `Parity + 2`, ... of `a` followed by `b`.
template <int Parity, class Batch>
GRADKERN_INLINE inline Batch deinterleave(Batch a, Batch b) {
  if constexpr (sizeof(Batch) == 32 && Batch::size == 8) {
    // Within each half, and then pairs across them. GCC would take two slow permutes instead.
    const Batch halves = shuffle(
        a, b, [](int lane) { return lane / 4 * 4 + lane % 2 * 2 + lane / 2 % 2 * 8 + Parity; });
    const auto pairs =
        std::bit_cast<xsimd::batch<double, typename Batch::arch_type>>(in_register(halves));
    return std::bit_cast<Batch>(
        shuffle(pairs, pairs, [](int lane) { return lane % 2 * 2 + lane / 2; }));
  } else {
    return shuffle(a, b, [](int lane) { return 2 * lane + Parity; });
  }
}

/// The sums of `Count` vectors, each spread over `lanes / Count` neighbouring lanes. For a square
/// of vectors, that takes a quarter of the shuffles of `sum_lanes`.
template <int Count, class Batch>
GRADKERN_INLINE inline Batch sum_each(const Batch* vectors) {
  if constexpr (Count == 1) {
    return *vectors;
  } else {
    const Batch low = sum_each<Count / 2>(vectors);
    const Batch high = sum_each<Count / 2>(vectors + Count / 2);
    return deinterleave<0>(low, high) + deinterleave<1>(low, high);
  }
}

/// Lane `i` of the result is element `pick(i)` of the vectors laid end to end. `pick` captures
/// nothing. It takes one shuffle for each vector after the first.
template <int Next = 1, class Batch, std::size_t Count, class Pick>
GRADKERN_INLINE inline Batch pick_lanes(const Batch (&from)[Count], Pick pick, Batch so_far) {
  if constexpr (Next == Count) {
    return so_far;
  } else {
    const Batch more = shuffle(so_far, from[Next], [](int lane) {
      constexpr int lanes = Batch::size;
      const int element = Pick{}(lane);
      if (element / lanes == Next) return lanes + element % lanes;
      return Next == 1 ? element % lanes : lane;
    });
    return pick_lanes<Next + 1>(from, pick, more);
  }
}

/// Elements `First`, `First + Count`, ... of `Count` vectors laid end to end.
template <int First, class Batch, std::size_t Count>
GRADKERN_INLINE inline Batch unzip(const Batch (&from)[Count]) {
  return pick_lanes(
      from, [](int lane) { return lane * int{Count} + First; }, from[0]);
}

/// The inverse: vector number `Part` of from[0][0], from[1][0], ..., from[0][1], ...
template <int Part, class Batch, std::size_t Count>
GRADKERN_INLINE inline Batch zip(const Batch (&from)[Count]) {
  const auto pick = [](int lane) {
    constexpr int lanes = Batch::size;
    const int element = Part * lanes + lane;
    return element % int{Count} * lanes + element / int{Count};
  };
  return pick_lanes(from, pick, from[0]);
}

/// Within each group of `Group` lanes, the first (0) or second (1) half of the zip of `a` and `b`
/// in blocks of `Block` lanes.
template <int Half, int Group, int Block, class Batch>
GRADKERN_INLINE inline Batch zip_blocks(Batch a, Batch b) {
  return shuffle(a, b, [](int lane) {
    const int block = lane % Group / Block;
    return lane / Group * Group + Half * Group / 2 + block / 2 * Block + lane % Block +
           block % 2 * static_cast<int>(Batch::size);
  });
}

/// Transposes a square of vectors. Squares of 128 bits come first, then whole 128-bit blocks
/// change places: each of those steps is one instruction on every architecture.
template <class Batch>
GRADKERN_INLINE inline void transpose(Batch (&rows)[Batch::size]) {
  constexpr int lanes = Batch::size;
  constexpr int inner = 16 / sizeof(typename Batch::value_type);
  unroll<std::countr_zero(unsigned{lanes})>([&](auto stage) GRADKERN_INLINE {
    constexpr int reach = 1 << stage;
    constexpr int distance = reach < inner ? inner / 2 / reach : reach;
    constexpr int group = reach < inner ? inner : 2 * reach;
    constexpr int block = reach < inner ? 1 : reach;
    GRADKERN_UNROLL (pair, lanes / 2) {
      const int i = pair / distance * 2 * distance + pair % distance;
      const Batch a = rows[i];
      const Batch b = rows[i + distance];
      rows[i] = zip_blocks<0, group, block>(a, b);
      rows[i + distance] = zip_blocks<1, group, block>(a, b);
    }
  });
}

}  // namespace gradkern::detail
