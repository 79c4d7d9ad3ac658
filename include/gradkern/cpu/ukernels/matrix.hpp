// Products of strided matrices of any size, which are read and written where they lie.
//
// `multiply` has C's columns on the lanes, and `multiply_by_dots` the sum. Both add each element's
// terms in an order that depends only on the length of the sum and on `depth`.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>

#include "gradkern/cpu/ukernels/dot.hpp"
#include "gradkern/cpu/ukernels/gemm.hpp"

namespace gradkern::detail {

template <class S>
struct matrix {
  S* data = nullptr;
  index_t rows = 0;
  index_t columns = 0;
  index_t row_step = 0;
  index_t column_step = 1;
  /// Whether a kernel may run on to the end of a vector, along the axis whose step is 1.
  bool padded = false;

  matrix transposed(bool does = true) const {
    return does ? matrix{data, columns, rows, column_step, row_step, padded} : *this;
  }
  matrix block(interval some_rows, interval some_columns) const {
    return {data + some_rows.begin * row_step + some_columns.begin * column_step,
            some_rows.size(),
            some_columns.size(),
            row_step,
            column_step,
            padded};
  }
  template <std::same_as<const S> Const>
  operator matrix<Const>() const {
    return {data, rows, columns, row_step, column_step, padded};
  }
};

template <class S, class Arch>
class matrix_product {
  using traits = arch_traits<Arch>;
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  static constexpr index_t lanes = io::lanes;
  static constexpr index_t max_band = 96;

 public:
  /// The width of the tiles of `multiply`, in vectors.
  static constexpr index_t tile_width(index_t rows, index_t columns) {
    return even_piece(ceil_div(columns, lanes), traits::widest_tile(rows));
  }

  /// C = A B, or with `adds` C += A B, `depth` terms at a time. The rows of B and C are contiguous.
  [[gnu::noinline]] static void multiply(const matrix<const S>& a, const matrix<const S>& b,
                                         const matrix<S>& c, bool adds, index_t depth,
                                         prefetcher& ahead) {
    const index_t whole = b.padded && c.padded ? c.columns : c.columns / lanes * lanes;
    const index_t vectors = tile_width(c.rows, whole);
    // A band of rows shares each panel of B while that is in L1. A short sum is bound by its stores
    // instead, and those stream best into a few rows at a time.
    const index_t height = traits::tile_rows(static_cast<int>(vectors));
    const index_t band = even_piece(c.rows, (a.columns < 32 ? 2 : 8) * height, height);
    std::array<gemm_row, max_band> table;
    for (index_t m = 0; m < std::min(band, c.rows); ++m)
      table[static_cast<std::size_t>(m)] = {m * a.row_step, m * c.row_step};

    for (index_t i = 0; i < a.columns; i += depth) {
      for (index_t m = 0; m < c.rows; m += band) {
        const std::span<const gemm_row> rows(table.data(),
                                             static_cast<std::size_t>(std::min(band, c.rows - m)));
        const gemm_job<S> job{.a = a.data + m * a.row_step + i * a.column_step,
                              .b = b.data + i * b.row_step,
                              .c = c.data + m * c.row_step,
                              .runs = single_run,
                              .length = std::min(depth, a.columns - i),
                              .a_step = a.column_step,
                              .b_step = b.row_step,
                              .adds_to_c = adds || i > 0,
                              .ahead = &ahead};
        if (whole > 0) wide_gemm<S, Arch>(rows, whole, vectors * lanes)(job, vectors * lanes);
        if (whole < c.columns) multiply_tail(job, rows, {whole, c.columns});
      }
    }
  }

  /// Whether `multiply_by_dots` computes the transpose of C, which leaves its tiles much fuller.
  static constexpr bool dots_transpose(index_t rows, index_t columns) {
    return 17 * dot_tile_cells(columns, rows) < 16 * dot_tile_cells(rows, columns);
  }

  /// C += A B, where the rows of A and the columns of B are contiguous.
  [[gnu::noinline]] static void multiply_by_dots(const matrix<const S>& a, const matrix<const S>& b,
                                                 const matrix<S>& c) {
    const bool swaps = dots_transpose(c.rows, c.columns);
    // Long rows of A are read once, a tile of them at a time, while the next are being fetched.
    const bool streams =
        !swaps && a.columns >= 8 * lanes && dot_tile_width<Arch>(c.columns) >= fetching_columns;
    const matrix<const S> left = swaps ? b.transposed() : a;
    const matrix<const S> right = swaps ? a.transposed() : b;
    const matrix<S> sums = c.transposed(swaps);
    const index_t height = traits::dot_rows(static_cast<int>(dot_tile_width<Arch>(sums.columns)));
    const index_t band = streams ? height : max_band / height * height;
    std::array<gemm_row, max_band> table;
    for (index_t m = 0; m < std::min(band, sums.rows); ++m)
      table[static_cast<std::size_t>(m)] = {m * left.row_step, m * sums.row_step};
    for (index_t m = 0; m < sums.rows; m += band) {
      const index_t next = std::min(m + band, sums.rows - 1);
      const rows_ahead<S> ahead{left.data + next * left.row_step, left.row_step,
                                streams ? std::min(band, sums.rows - next) : 0};
      dot_products<Arch>(gemm_job<S>{.a = left.data + m * left.row_step,
                                     .b = right.data,
                                     .c = sums.data + m * sums.row_step,
                                     .runs = single_run,
                                     .length = left.columns,
                                     .a_step = 1,
                                     .b_step = right.column_step},
                         {table.data(), static_cast<std::size_t>(std::min(band, sums.rows - m))},
                         sums.columns, sums.column_step, ahead);
    }
  }

  /// The cells that `dot_products` computes, with those that only fill a tile.
  static constexpr index_t dot_tile_cells(index_t rows, index_t columns) {
    const auto width = static_cast<int>(dot_tile_width<Arch>(columns));
    return round_up(rows, traits::dot_rows(width)) * columns;
  }

 private:
  /// Multiplies the last `columns`, which do not fill a vector. A tile that has too few rows
  /// computes its last row again.
  static void multiply_tail(const gemm_job<S>& job, std::span<const gemm_row> rows,
                            interval columns) {
    constexpr int height = traits::tile_rows(1);
    const index_t count = columns.size();
    for (index_t first = 0; first < std::ssize(rows); first += height) {
      const index_t last = std::min<index_t>(std::ssize(rows) - first, height) - 1;
      const gemm_row* tile = rows.data() + first;
      batch sums[height];
      const S* a[height];
      GRADKERN_UNROLL (m, height) {
        sums[m] = batch(S{});
        a[m] = in_register(job.a + tile[m < last ? m : last].a);
      }
      for (index_t i = 0; i < job.length; ++i) {
        const batch b = io::load(job.b + i * job.b_step + columns.begin, count);
        const index_t at = in_register(i * job.a_step);
        GRADKERN_UNROLL (m, height) sums[m] = xsimd::fma(batch(a[m][at]), b, sums[m]);
      }
      batch results[height];
      GRADKERN_UNROLL (m, height) results[m] = sums[m];
      for (index_t m = 0; m <= last; ++m)
        output_op<S>(job.adds_to_c).store(job.c + tile[m].c + columns.begin, results[m], count);
    }
  }
};

}  // namespace gradkern::detail
