// The product of two f64 matrices, with rows of C on the lanes, blocked as by Goto and van de
// Geijn, "Anatomy of high-performance matrix multiplication" (2008).
//
//   for each block of A, a few hundred deep: pack it, to stay in L2
//     for each panel of B's columns, which stays in L1:
//       for each strip of the block's rows: sum a tile of C in registers
//
// Only the depth is cut in a way that orders a sum, so the threads do not change the bits.
#pragma once

#include <algorithm>
#include <cmath>

#include "gradkern/cpu/spd/dense/columns.hpp"
#include "gradkern/cpu/spd/dense/threads.hpp"

namespace gradkern::detail::spd {

/// What a product does to the matrix that takes it.
enum class product_use { assign, subtract };

template <class Arch>
class dense_product {
  using loops = column_loops<Arch>;
  using vector = typename loops::vector;
  using batch = typename loops::batch;
  static constexpr index_t lanes = loops::lanes;
  // The sums take three quarters of the registers.
  static constexpr int tile_vectors = 3;
  static constexpr int tile_cols = arch_traits<Arch>::registers / 4;
  static constexpr index_t tile_rows = tile_vectors * lanes;
  static constexpr index_t max_depth = 256;
  static constexpr index_t block_size = arch_traits<Arch>::l2_bytes / 2 / index_t{sizeof(double)};

 public:
  /// The numbers in one thread's panels, for sides of up to `n` padded to whole vectors.
  static index_t panel_size(index_t n) {
    const index_t depth = std::min(round_up(n, lanes), max_depth);
    const index_t packed = std::min(depth * round_up(n, tile_rows), block_size);
    return round_up(depth * tile_cols + packed, 8);
  }

  /// C = A B or C -= A B, for column-major C. With `triangle::lower`, it also writes the squares of
  /// `lanes` rows along the diagonal whole, and may write more.
  static void multiply(const dense_threads& threads, const matrix<double>& c,
                       const matrix<double>& a, const matrix<double>& b,
                       triangle part = triangle::both, product_use use = product_use::assign) {
    if (c.size() == 0) return;
    if (a.cols == 0) {
      if (use == product_use::assign) set_all(c, 0);
      return;
    }
    const dense_product product(c, a, b, part, use);
    const index_t work = c.size() * a.cols;
    if (part == triangle::lower) {
      const index_t tasks = threads.tasks_for(work / 2, c.rows / tile_rows);
      threads.for_each(tasks, [&](index_t task, const dense_threads& own) {
        product.compute({triangle_cut(c.rows, task, tasks), triangle_cut(c.rows, task + 1, tasks)},
                        {0, c.cols}, own.panels());
      });
    } else if (2 * c.rows >= c.cols) {
      threads.share(c.rows, lanes, work, [&](interval rows, const dense_threads& own) {
        product.compute(rows, {0, c.cols}, own.panels());
      });
    } else {
      threads.share(c.cols, tile_cols, work, [&](interval cols, const dense_threads& own) {
        product.compute({0, c.rows}, cols, own.panels());
      });
    }
  }

  /// C -= A B
  static void subtract(const dense_threads& threads, const matrix<double>& c,
                       const matrix<double>& a, const matrix<double>& b,
                       triangle part = triangle::both) {
    multiply(threads, c, a, b, part, product_use::subtract);
  }

 private:
  dense_product(const matrix<double>& c, const matrix<double>& a, const matrix<double>& b,
                triangle part, product_use use)
      : c_(c), a_(a), b_(b), lower_(part == triangle::lower), use_(use) {}

  /// The row above which `i / parts` of a lower triangle lies.
  static index_t triangle_cut(index_t rows, index_t i, index_t parts) {
    if (i == 0 || i == parts) return i == 0 ? 0 : rows;
    const double share = std::sqrt(static_cast<double>(i) / static_cast<double>(parts));
    return static_cast<index_t>(share * static_cast<double>(rows)) / lanes * lanes;
  }

  void compute(interval rows, interval cols, double* panels) const {
    const index_t depth = a_.cols <= max_depth ? a_.cols : even_piece(a_.cols, max_depth);
    const index_t height = block_size >= round_up(rows.size(), tile_rows) * depth
                               ? rows.size()
                               : even_piece(rows.size(), block_size / depth, tile_rows);
    for (index_t row = rows.begin; row < rows.end; row += height) {
      for (index_t k = 0; k < a_.cols; k += depth) {
        compute_block({row, std::min(row + height, rows.end)}, cols,
                      {k, std::min(k + depth, a_.cols)}, panels + round_up(depth * tile_cols, 8),
                      panels);
      }
    }
  }

  void compute_block(interval rows, interval cols, interval terms, double* packed,
                     double* panel) const {
    pack(packed, block(a_, rows, terms));
    const double sign = use_ == product_use::subtract ? -1 : 1;
    const bool overwrite = use_ == product_use::assign && terms.begin == 0;
    if (lower_) cols.end = std::min(cols.end, rows.end);
    for (index_t col = cols.begin; col < cols.end; col += tile_cols) {
      const interval tile{col, std::min(col + tile_cols, cols.end)};
      const matrix<double> b = resident(block(b_, terms, tile), panel);
      for (index_t row = rows.begin; row < rows.end; row += tile_rows) {
        // Of a lower triangle, leave out the vectors that lie above the diagonal.
        const interval strip{lower_ ? std::max(row, col / lanes * lanes) : row,
                             std::min(row + tile_rows, rows.end)};
        if (strip.empty()) continue;
        const auto multiply_tile = strip.size() > 2 * lanes ? tile_product<3>
                                   : strip.size() > lanes   ? tile_product<2>
                                                            : tile_product<1>;
        const double* a = packed + (row - rows.begin) * terms.size() + (strip.begin - row);
        multiply_tile(block(c_, strip, tile), a, b, sign, overwrite);
      }
    }
  }

  /// Packs each strip of `tile_rows` rows, column after column.
  static void pack(double* packed, const matrix<double>& a) {
    for (index_t row = 0; row < a.rows; row += tile_rows, packed += tile_rows * a.cols) {
      const matrix<double> strip = block(a, {row, std::min(row + tile_rows, a.rows)}, {0, a.cols});
      a.row_stride == 1 ? pack_columns(packed, strip) : pack_rows(packed, strip);
    }
  }

  static void pack_columns(double* to, const matrix<double> strip) {
    const double* from = strip.data;
    for (index_t k = 0; k < strip.cols; ++k, to += tile_rows, from += strip.col_stride) {
      GRADKERN_UNROLL (v, tile_vectors) {
        vector::store(to + v * lanes,
                      strip.rows == tile_rows
                          ? vector::load(from + v * lanes)
                          : vector::load(from + v * lanes, loops::rows_in(v, strip.rows)));
      }
    }
  }

  /// The same for a strip whose rows are contiguous.
  static void pack_rows(double* to, const matrix<double> strip) {
    for (index_t row = 0; row < strip.rows; row += lanes) {
      const index_t rows = loops::rows_in(0, strip.rows - row);
      // Stale numbers in the spare lanes could be subnormal, and slow.
      for (index_t k = 0; rows < lanes && k < strip.cols; ++k)
        vector::store(to + k * tile_rows + row, batch(0.0));
      for (index_t k = 0; k < strip.cols; k += lanes) {
        loops::transpose_square(to + k * tile_rows + row, tile_rows, &strip(row, k),
                                strip.row_stride, loops::rows_in(0, strip.cols - k), rows);
      }
    }
  }

  /// A panel of B that L1 can hold. That of a large transposed B is copied, since its stride could
  /// map it to too few sets.
  static matrix<double> resident(const matrix<double>& b, double* panel) {
    constexpr index_t l1_size = arch_traits<Arch>::l1_bytes / index_t{sizeof(double)};
    if (b.row_stride == 1 || b.rows * b.row_stride <= l1_size) return b;
    for (index_t k = 0; k < b.rows; ++k) {
      const double* from = b.data + k * b.row_stride;
      prefetch(reinterpret_cast<std::uintptr_t>(from) + 2 * tile_cols * sizeof(double) - 1);
      GRADKERN_UNROLL (v, tile_cols / lanes) {
        vector::store(panel + k * tile_cols + v * lanes,
                      vector::load(from + v * lanes, loops::rows_in(v, b.cols)));
      }
    }
    return {panel, b.rows, b.cols, tile_cols, 1};
  }

  /// C = sign A B, plus the old C unless it is to be overwritten, for one tile.
  template <int Vectors>
  static void tile_product(const matrix<double>& c, const double* a, const matrix<double>& b,
                           double sign, bool overwrite) {
    batch sums[tile_cols][Vectors];
    index_t offsets[tile_cols];
    GRADKERN_UNROLL (j, tile_cols) {
      // Past the edge, the last column is computed again and dropped.
      offsets[j] = std::min<index_t>(j, b.cols - 1) * b.col_stride;
      GRADKERN_UNROLL (v, Vectors) sums[j][v] = batch(0.0);
    }
    const double* row = b.data;
    const index_t step = b.row_stride;
    for (index_t k = b.rows; k > 0; --k, a += tile_rows, row += step) {
      batch column[Vectors];
      GRADKERN_UNROLL (v, Vectors) column[v] = in_register(vector::load(a + v * lanes));
      GRADKERN_UNROLL (j, tile_cols) {
        const batch factor = in_register(batch(row[offsets[j]]));
        GRADKERN_UNROLL (v, Vectors) sums[j][v] = xsimd::fma(column[v], factor, sums[j][v]);
      }
    }
    const matrix<double> to = c;
    const index_t last_rows = to.rows - (Vectors - 1) * lanes;
    GRADKERN_UNROLL (j, tile_cols) {
      if (j >= to.cols) break;
      GRADKERN_UNROLL (v, Vectors) {
        double* at = to.data + j * to.col_stride + v * lanes;
        batch sum = sums[j][v];
        if (v + 1 < Vectors || last_rows == lanes) {
          if (!overwrite) sum = xsimd::fma(batch(sign), sum, vector::load(at));
          vector::store(at, sum);
        } else {
          if (!overwrite) sum = xsimd::fma(batch(sign), sum, vector::load(at, last_rows));
          vector::store(at, sum, last_rows);
        }
      }
    }
  }

  matrix<double> c_;
  matrix<double> a_;
  matrix<double> b_;
  bool lower_;
  product_use use_;
};

}  // namespace gradkern::detail::spd
