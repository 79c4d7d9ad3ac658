// Selects the xsimd architecture that kernels are compiled for, and its tuning table.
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
#include "gradkern/cpu/tuning/avx2.hpp"
#include "gradkern/cpu/tuning/avx512.hpp"
#include "gradkern/cpu/tuning/neon.hpp"
#include "gradkern/cpu/tuning/sse.hpp"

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

/// The tuning table of `Arch`. Those of x86 go by the vector's width, so that xsimd's emulated
/// architectures get the table of the instruction set that they stand in for.
template <class Arch>
constexpr cpu_tuning tuning_for() {
  constexpr auto bytes = sizeof(xsimd::batch<float, Arch>);
  if (std::is_base_of_v<xsimd::neon, Arch>) return neon_tuning;
  return bytes == 64 ? avx512_tuning : bytes == 32 ? avx2_tuning : sse_tuning;
}

/// An architecture's tuning table, and the tile shapes that follow from it.
template <class Arch>
struct arch_traits {
  static constexpr cpu_tuning tuning = tuning_for<Arch>();

  static constexpr int vector_bytes = sizeof(xsimd::batch<float, Arch>);
  static constexpr int registers = tuning.registers.count;
  static constexpr bool multiplies_by_lane = tuning.registers.multiplies_by_lane;
  static constexpr int max_tile_vectors = tuning.tiles.max_vectors;
  static constexpr int panel_vectors = tuning.tiles.panel_vectors;
  static constexpr index_t l1_bytes = tuning.caches.l1;
  static constexpr index_t l2_bytes = tuning.caches.l2;
  static constexpr index_t l3_bytes = tuning.caches.l3;

  /// The rows of a GEMM tile that is `vectors` wide. The registers hold rows x vectors
  /// accumulators, one row of B and one broadcast of A. To multiply by lane they hold a vector of A
  /// for each row instead, and GCC then spills unless two registers stay free.
  static constexpr int tile_rows(int vectors) {
    return std::min(tuning.tiles.max_rows, multiplies_by_lane
                                               ? (registers - vectors - 2) / (vectors + 1)
                                               : (registers - vectors - 1) / vectors);
  }

  /// The widest tile, in vectors, that still holds all `rows` rows of a short product. It is never
  /// narrower than a panel.
  static constexpr int widest_tile(index_t rows) {
    int vectors = max_tile_vectors;
    while (vectors > panel_vectors && tile_rows(vectors) < rows) --vectors;
    return vectors;
  }

  /// The rows of a tile of dot products. Beside the accumulators, the registers hold the vectors of
  /// its shorter side, whether that is the rows or the columns.
  static constexpr int dot_rows(int columns) {
    return std::max(tile_rows(columns), std::min(columns, (registers - 1) / (columns + 1)));
  }
};

}  // namespace gradkern::detail
