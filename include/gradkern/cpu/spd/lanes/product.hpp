// The products of several pairs of matrices, one pair on each lane.
//
//   for each block of B's columns, which stays in L2:
//     for each strip of A's rows, which stays in L1:
//       for each tile of C along that strip: sum over k, with the tile in registers
//
// An element is one or two whole cache lines, so no operand needs a broadcast or a shuffle.
#pragma once

#include <algorithm>

#include "gradkern/cpu/spd/pack.hpp"
#include "gradkern/spd/linalg/matrix.hpp"

namespace gradkern::detail::spd {

template <class Pack>
class lane_product {
  using real = Pack;
  using batch = typename real::batch;
  // The sums take three quarters of the registers.
  static constexpr int tile_rows = real::parts == 1 ? 6 : 3;
  static constexpr int tile_cols =
      arch_traits<typename real::arch>::registers * 3 / 4 / tile_rows / real::parts;

 public:
  static index_t memory_size(index_t n) { return (tile_rows + n) * n; }

  /// C = A B. A product of small depth fits the caches as it is, and is neither blocked nor packed.
  static void multiply(const matrix<real>& c, const matrix<real>& a, const matrix<real>& b,
                       triangle part, real* memory) {
    const index_t depth = a.cols;
    if (depth == 2) return multiply_shallow<2>(c, a, b, part);
    if (depth == 3) return multiply_shallow<3>(c, a, b, part);
    if (depth == 4) return multiply_shallow<4>(c, a, b, part);
    if (depth < 24) return multiply_block(c, a, b, {0, c.cols}, part, nullptr);
    constexpr index_t l2_capacity =
        arch_traits<typename real::arch>::l2_bytes * 5 / 8 / index_t{sizeof(real)};
    const index_t width = even_piece(c.cols, l2_capacity / depth, tile_cols);
    for (index_t first = 0; first < c.cols; first += width) {
      const interval cols = intersect({first, first + width}, {0, c.cols});
      matrix<real> block{&b(0, first), depth, cols.size(), b.row_stride, b.col_stride};
      if (b.row_stride != 1)
        block = assign({memory + tile_rows * depth, depth, cols.size()}, block);
      multiply_block(c, a, block, cols, part, memory);
    }
  }

 private:
  /// A tile would take longer to set up than these few terms take to add.
  template <int Depth>
  static void multiply_shallow(const matrix<real> c, const matrix<real> a, const matrix<real> b,
                               triangle part) {
    for (index_t j = 0; j < c.cols; ++j) {
      real column[Depth];
      GRADKERN_UNROLL (k, Depth) column[k] = b(k, j);
      for (index_t i = part == triangle::lower ? j : 0; i < c.rows; ++i) {
        real sum = 0.0;
        GRADKERN_UNROLL (k, Depth) sum = fma(a(i, k), column[k], sum);
        c(i, j) = sum;
      }
    }
  }

  /// `block` is the columns `cols` of B. Given a `panel`, a strip whose rows are not contiguous is
  /// copied there, since its strides could map it to too few sets of the cache.
  static void multiply_block(const matrix<real>& c, const matrix<real>& a,
                             const matrix<real>& block, interval cols, triangle part, real* panel) {
    const bool lower = part == triangle::lower;
    const matrix<real> to{&c(0, cols.begin), c.rows, cols.size(), c.row_stride, c.col_stride};
    for (index_t row = lower ? cols.begin : 0; row < c.rows; row += tile_rows) {
      const index_t rows = std::min<index_t>(tile_rows, c.rows - row);
      matrix<real> strip{&a(row, 0), rows, a.cols, a.row_stride, a.col_stride};
      if (panel != nullptr && a.col_stride != 1) strip = assign({panel, rows, a.cols}, strip);
      const index_t wanted = lower ? std::min(row + rows - cols.begin, to.cols) : to.cols;
      for (index_t col = 0; col < wanted; col += tile_cols)
        multiply_tile(to, row, col, strip, block);
    }
  }

  /// Past an edge, the last row or column is computed again and dropped.
  GRADKERN_INLINE static void multiply_tile(const matrix<real>& c, index_t row, index_t col,
                                            const matrix<real>& strip, const matrix<real>& b) {
    const real* left[tile_rows];
    const real* right[tile_cols];
    batch sum[tile_rows * tile_cols][real::parts];
    unroll<tile_rows>(
        [&](auto i) GRADKERN_INLINE { left[i] = &strip(std::min<index_t>(i, strip.rows - 1), 0); });
    unroll<tile_cols>(
        [&](auto j) GRADKERN_INLINE { right[j] = &b(0, std::min<index_t>(col + j, c.cols - 1)); });
    unroll<tile_rows * tile_cols * real::parts>(
        [&](auto i) GRADKERN_INLINE { sum[i / real::parts][i % real::parts] = batch(0.0); });
    const index_t a_step = strip.col_stride;
    const index_t b_step = b.row_stride;
    for (index_t k = b.rows; k > 0; --k) {
      unroll<real::parts>([&](auto p) GRADKERN_INLINE { add_terms<p>(sum, left, right); });
      unroll<tile_rows>([&](auto i) GRADKERN_INLINE { left[i] += a_step; });
      unroll<tile_cols>([&](auto j) GRADKERN_INLINE { right[j] += b_step; });
    }
    unroll<tile_rows * tile_cols>([&](auto cell) GRADKERN_INLINE {
      if (cell / tile_cols < strip.rows && col + cell % tile_cols < c.cols) {
        store(c(row + cell / tile_cols, col + cell % tile_cols), sum[cell]);
      }
    });
  }

  template <int Part>
  GRADKERN_INLINE static void add_terms(batch (&sum)[tile_rows * tile_cols][real::parts],
                                        const real* const* left, const real* const* right) {
    batch column[tile_cols];
    unroll<tile_cols>(
        [&](auto j) GRADKERN_INLINE { column[j] = in_register(batch(right[j]->part[Part].data)); });
    unroll<tile_rows>([&](auto i) GRADKERN_INLINE {
      add_row<Part>(sum + i * tile_cols, in_register(batch(left[i]->part[Part].data)), column);
    });
  }

  template <int Part>
  GRADKERN_INLINE static void add_row(batch (*sum)[real::parts], batch x, const batch* column) {
    unroll<tile_cols>(
        [&](auto j) GRADKERN_INLINE { sum[j][Part] = xsimd::fma(x, column[j], sum[j][Part]); });
  }

  GRADKERN_INLINE static void store(real& to, const batch* parts) {
    to = real::each([=](int p) GRADKERN_INLINE { return parts[p]; });
  }
};

}  // namespace gradkern::detail::spd
