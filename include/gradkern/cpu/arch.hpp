// The one table of what kernels assume about a processor.
#pragma once

#include <algorithm>
#include <type_traits>

// g++ 12 warns of its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <xsimd/xsimd.hpp>
#pragma GCC diagnostic pop

#include "gradkern/core/integer.hpp"
#include "gradkern/cpu/isa.hpp"

namespace gradkern::detail {

/// The architecture for the kernels, where xsimd's own choice is `Best`.
template <class Best>
constexpr auto kernel_arch() {
#if defined(__ARM_FEATURE_SVE)
  // The tiles and the 16-bit conversions are NEON's, which every processor with SVE has.
  return xsimd::neon64{};
#else
  if constexpr (std::is_same_v<Best, xsimd::avx512bw>) {
    // xsimd 8's `select` for it does not compile under g++ -O0, and no batch here has the lanes of
    // 8 and 16 bits that it adds.
    return xsimd::avx512dq{};
  } else if constexpr (std::is_base_of_v<xsimd::avx2, Best> &&
                       xsimd::fma3<xsimd::avx2>::supported()) {
    // From xsimd 12.1 to 14.2, `avxvnni` derives from plain `avx2`, and so has no fused
    // multiply-add.
    return xsimd::fma3<xsimd::avx2>{};
  } else {
    return Best{};
  }
#endif
}

/// The architecture that the compiler's flags select.
using native_arch = decltype(kernel_arch<xsimd::default_arch>());

template <class Arch>
struct arch_traits {
  static constexpr int vector_bytes = sizeof(xsimd::batch<float, Arch>);
  static constexpr int registers =
      vector_bytes == 64 || std::is_base_of_v<xsimd::neon, Arch> ? 32 : 16;

  /// NEON multiplies by any lane of a register for nothing, where x86 broadcasts from memory.
  static constexpr bool multiplies_by_lane = std::is_base_of_v<xsimd::neon, Arch>;

  /// A GEMM tile holds rows x vectors accumulators and one row of B. Of A it holds one broadcast,
  /// or, to multiply by lane, a vector for each row: GCC then spills unless two registers are free.
  /// Eight rows are as many as x86 has address registers for.
  static constexpr int most_tile_vectors = 4;
  static constexpr int tile_rows(int vectors) {
    return std::min(8, multiplies_by_lane ? (registers - vectors - 2) / (vectors + 1)
                                          : (registers - vectors - 1) / vectors);
  }
  /// The width at which a tile loads least per multiply. That tile is 6 x 2 in 16 registers,
  /// 6 x 4 in 32, and 5 x 4 on NEON.
  static constexpr int panel_vectors = registers / 8;

  /// The width for a product with only so many rows.
  static constexpr int widest_tile(index_t rows) {
    int vectors = most_tile_vectors;
    while (vectors > panel_vectors && tile_rows(vectors) < rows) --vectors;
    return vectors;
  }

  /// A tile of dot products may hold either side.
  static constexpr int dot_rows(int columns) {
    return std::max(tile_rows(columns), std::min(columns, (registers - 1) / (columns + 1)));
  }

  /// A sliding tile holds a line of outputs, the taps that slide along it, and one input.
  static constexpr int slide_outputs = registers / 2;
  static constexpr int slide_taps = 7;

  // Cache sizes are the smallest that are usual for the instruction set. They are not read from
  // the machine, because blocking sets the order of sums, and so the bits of a result.
  static constexpr index_t l1_bytes = index_t{32} << 10;
  static constexpr index_t l2_bytes = index_t{vector_bytes == 64 ? 1024 : 512} << 10;
  static constexpr index_t l3_bytes = index_t{8} << 20;
};

}  // namespace gradkern::detail
