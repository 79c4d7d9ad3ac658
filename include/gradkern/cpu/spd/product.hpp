// The product of two small f64 matrices, with rows of C on the lanes. A strip of A's rows is packed
// into a panel that stays in L1, and each tile of C along that strip is summed in registers.
//
// Eigen's product would allocate its panels and start threads of its own, which would change the
// bits.
#pragma once

#include <algorithm>

#include "gradkern/cpu/simd.hpp"
#include "gradkern/spd/linalg/matrix.hpp"

namespace gradkern::detail::spd {

template <class Arch>
class small_product {
  using vector = simd<double, Arch>;
  using batch = typename vector::batch;
  static constexpr int lanes = vector::lanes;
  // 2 x 4 accumulators hide the latency of two FMA units, and waste little at the edges.
  static constexpr int tile_vectors = 2;
  static constexpr int tile_cols = 4;

 public:
  static constexpr index_t panel_rows = index_t{tile_vectors} * lanes;

  static index_t memory_size(index_t n) { return panel_rows * n; }

  /// C = A B, for column-major C. `panel` has room for `panel_rows` rows of A.
  static void multiply(const matrix<double>& c, const matrix<double>& a, const matrix<double>& b,
                       triangle part, double* panel) {
    for (index_t row = 0; row < c.rows; row += panel_rows) {
      const index_t rows = std::min(panel_rows, c.rows - row);
      const index_t cols = part == triangle::lower ? row + rows : c.cols;
      const matrix<double> strip{&c(row, 0), rows, cols, 1, c.col_stride};
      if (rows > lanes) {
        multiply_strip<tile_vectors>(strip, a, row, b, panel);
      } else {
        multiply_strip<1>(strip, a, row, b, panel);
      }
    }
  }

 private:
  template <int Vectors>
  static void multiply_strip(const matrix<double>& c, const matrix<double>& a, index_t row,
                             const matrix<double>& b, double* panel) {
    pack<Vectors>(panel, a, row, c.rows);
    for (index_t col = 0; col < c.cols; col += tile_cols) multiply_tile<Vectors>(c, panel, b, col);
  }

  /// Of `rows` rows, how many fall in vector `v`.
  static index_t rows_in(int v, index_t rows) { return std::min<index_t>(rows - v * lanes, lanes); }

  template <int Vectors>
  static void pack(double* panel, const matrix<double>& a, index_t row, index_t rows) {
    for (index_t k = 0; k < a.cols; ++k, panel += index_t{Vectors} * lanes) {
      if (a.row_stride == 1) {
        unroll<Vectors>([&](auto v) GRADKERN_INLINE {
          vector::store(panel + v * lanes, vector::load(&a(row + v * lanes, k), rows_in(v, rows)));
        });
      } else {
        unroll<Vectors * lanes>([&](auto i)
                                    GRADKERN_INLINE { panel[i] = i < rows ? a(row + i, k) : 0.0; });
      }
    }
  }

  template <int Vectors>
  static void multiply_tile(const matrix<double>& c, const double* panel, const matrix<double>& b,
                            index_t col) {
    batch sums[tile_cols][Vectors];
    const double* columns[tile_cols];
    unroll<tile_cols>([&](auto j) GRADKERN_INLINE {
      // Past the edge, the last column is computed again and dropped.
      columns[j] = b.data + std::min<index_t>(col + j, c.cols - 1) * b.col_stride;
      unroll<Vectors>([&](auto v) GRADKERN_INLINE { sums[j][v] = batch(0.0); });
    });
    for (index_t k = 0; k < b.rows; ++k, panel += index_t{Vectors} * lanes) {
      unroll<tile_cols>([&](auto j) GRADKERN_INLINE {
        const batch factor(columns[j][k * b.row_stride]);
        unroll<Vectors>([&](auto v) GRADKERN_INLINE {
          sums[j][v] = xsimd::fma(vector::load(panel + v * lanes), factor, sums[j][v]);
        });
      });
    }
    unroll<tile_cols>([&](auto j) GRADKERN_INLINE {
      if (col + j >= c.cols) return;
      unroll<Vectors>([&](auto v) GRADKERN_INLINE {
        double* to = &c(v * lanes, col + j);
        const index_t count = rows_in(v, c.rows);
        count == lanes ? vector::store(to, sums[j][v]) : vector::store(to, sums[j][v], count);
      });
    });
  }
};

}  // namespace gradkern::detail::spd
