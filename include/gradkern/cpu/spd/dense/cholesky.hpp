// Cholesky's factor of one matrix, and the factor's inverse. Both are left-looking: a product
// brings a panel of columns up to date with those before it, and then its own columns follow one by
// one.
#pragma once

#include <algorithm>

#include "gradkern/cpu/spd/dense/product.hpp"

namespace gradkern::detail::spd {

template <class Arch>
struct dense_cholesky {
  using loops = column_loops<Arch>;
  using product = dense_product<Arch>;
  static constexpr index_t panel_cols = 32;

  /// Replaces column-major X = L Lᵀ with L, and returns whether that factor exists.
  static bool factor(const dense_threads& threads, const matrix<double>& x) {
    const index_t n = x.rows;
    bool positive = true;
    for (index_t first = 0; first < n; first += panel_cols) {
      const interval panel{first, std::min(first + panel_cols, n)};
      product::subtract(threads, block(x, {first, n}, panel), block(x, {first, n}, {0, first}),
                        block(x, panel, {0, first}).transposed());
      for (index_t j = first; j < panel.end; ++j) {
        double* column = &x(j, j);
        loops::eliminate(column, block(x, {j, n}, {first, j}), block(x, {j, j + 1}, {first, j}));
        positive = positive && *column > 0;
        loops::scale(column, column, n - j, 1 / sqrt(*column));
        std::fill(column - j, column, 0.0);
      }
    }
    return positive;
  }

  /// W = L^-ᵀ, for a lower triangular L, by solving W Lᵀ = I. Both are column-major.
  static void invert_transposed(const dense_threads& threads, const matrix<double>& w,
                                const matrix<double>& l) {
    const index_t n = l.rows;
    std::fill_n(w.data, w.size(), 0.0);
    for (index_t first = 0; first < n; first += panel_cols) {
      const interval panel{first, std::min(first + panel_cols, n)};
      const interval before{0, first};
      product::subtract(threads, block(w, before, panel), block(w, before, before),
                        block(l, panel, before).transposed());
      for (index_t j = first; j < panel.end; ++j) {
        w(j, j) = 1 / l(j, j);
        loops::eliminate(&w(0, j), block(w, {0, j}, {first, j}), block(l, {j, j + 1}, {first, j}),
                         w(j, j));
      }
    }
  }
};

}  // namespace gradkern::detail::spd
