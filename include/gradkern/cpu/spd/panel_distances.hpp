// The kernel of pairwise distances in a flat metric. As in a matrix product, a tile of sums stays
// in registers, columns lie on the lanes, and each row's coordinate is broadcast.
#pragma once

#include <algorithm>

#include "gradkern/cpu/simd.hpp"
#include "gradkern/spd/batching/panel_tile.hpp"

namespace gradkern::detail::spd {

template <class Arch>
void add_panel_distances(const panel_tile& tile) {
  using batch = xsimd::batch<double, Arch>;
  constexpr int lanes = batch::size;
  // The sums take half of the registers.
  constexpr int vectors = 2;
  constexpr int rows = std::min<int>(arch_traits<Arch>::registers / 2 / vectors, panel_width);
  for (index_t col = 0; col < 2 * panel_width; col += index_t{vectors} * lanes) {
    const double* right[vectors];
    GRADKERN_UNROLL (v, vectors) {
      const index_t first = col + index_t{v} * lanes;
      right[v] = tile.cols[first / panel_width] + first % panel_width;
    }
    for (index_t row = 0; row < panel_width; row += rows) {
      batch sums[rows][vectors];
      GRADKERN_UNROLL (i, rows * vectors) sums[i / vectors][i % vectors] = batch(0.0);
      for (index_t k = 0; k < tile.depth * panel_width; k += panel_width) {
        batch columns[vectors];
        GRADKERN_UNROLL (v, vectors) columns[v] = batch::load_unaligned(right[v] + k);
        GRADKERN_UNROLL (i, rows) {
          const batch left(tile.rows[k + row + i]);
          GRADKERN_UNROLL (v, vectors) {
            const batch gap = left - columns[v];
            sums[i][v] = xsimd::fma(gap, gap, sums[i][v]);
          }
        }
      }
      GRADKERN_UNROLL (i, rows) {
        GRADKERN_UNROLL (v, vectors) {
          double* to = tile.sums + (row + i) * tile.pitch + col + index_t{v} * lanes;
          xsimd::fma(batch(tile.weight), sums[i][v], batch::load_unaligned(to)).store_unaligned(to);
        }
      }
    }
  }
}

}  // namespace gradkern::detail::spd
