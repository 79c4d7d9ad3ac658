// The loops over a matrix's elements that would otherwise take a third of a call, on vectors.
// Formulas find these through ADL, in place of the scalar ones of spd/.
#pragma once

#include <algorithm>
#include <type_traits>

#include "gradkern/cpu/spd/dense/kernels.hpp"
#include "gradkern/spd/arguments/load.hpp"
#include "gradkern/spd/arguments/matrix_function.hpp"
#include "gradkern/spd/batching/transfer.hpp"
#include "gradkern/spd/formulas/eigh.hpp"
#include "gradkern/spd/linalg/host_evaluator.hpp"

namespace gradkern::detail::spd {

template <class Arch>
using dense_evaluator = host_evaluator<dense_kernels<Arch>>;

/// to = fromᵀ, in squares of vectors, for column-major matrices. With `triangle::lower` the two may
/// be one, whose lower triangle is then mirrored.
template <class Arch>
void transpose_squares(const matrix<double> to, const matrix<double> from, triangle part) {
  using loops = column_loops<Arch>;
  constexpr index_t lanes = loops::lanes;
  const bool lower = part == triangle::lower;
  for (index_t j = 0; j < from.cols; j += lanes) {
    const index_t cols = loops::rows_in(0, from.cols - j);
    if (lower) mirror(block(to, {j, j + cols}, {j, j + cols}));
    for (index_t i = lower ? j + lanes : 0; i < from.rows; i += lanes) {
      const index_t rows = loops::rows_in(0, from.rows - i);
      loops::transpose_square(&to(j, i), to.col_stride, &from(i, j), from.col_stride, rows, cols);
    }
  }
}

/// Whole rows go through a copy, since the prefetcher follows one stream best.
template <class Arch>
void load(dense_evaluator<Arch>& e, const matrix<double>& to, const array& from,
          const per_lane<double, index_t>& position, triangle part) {
  if (from.col_stride != 1) return load(to, from, position, part);
  const temporaries scope(e);
  const matrix<double> rows = e.temporary(to.cols, to.rows);
  visit_entry(from, position[0], [&](const auto& entry) {
    for (index_t i = 0; i < to.rows; ++i) std::copy_n(&entry(i, 0), to.cols, &rows(0, i));
  });
  transpose_squares<Arch>(to, rows, triangle::both);
  if (part == triangle::lower) transpose_squares<Arch>(to, to, triangle::lower);
}

template <class Arch>
void store(dense_evaluator<Arch>& e, const array& to, const lane_group<double>& g,
           const matrix<double>& from) {
  if (to.col_stride != 1 || from.row_stride != 1) return store(to, g, from);
  const temporaries scope(e);
  const matrix<double> rows = e.temporary(from.cols, from.rows);
  transpose_squares<Arch>(rows, from, triangle::both);
  visit_entry(to, g[0], [&]<class T>(const matrix<T>& entry) {
    for (index_t i = 0; i < from.rows; ++i) {
      if constexpr (std::is_same_v<T, double>) {
        std::copy_n(&rows(0, i), from.cols, &entry(i, 0));
      } else {
        for (index_t j = 0; j < from.cols; ++j) entry(i, j) = static_cast<T>(rows(j, i));
      }
    }
  });
}

template <class Arch>
matrix<double> multiply_symmetric(dense_evaluator<Arch>& e, const matrix<double>& c,
                                  const matrix<double>& a, const matrix<double>& b) {
  e.multiply(c, a, b, triangle::lower);
  transpose_squares<Arch>(c, c, triangle::lower);
  return c;
}

template <class Arch>
matrix<double> scale_columns(dense_evaluator<Arch>& e, const matrix<double>& a,
                             const matrix<double>& d) {
  const matrix<double> scaled = e.temporary(a.rows, a.cols);
  const matrix<double> columns = a.row_stride == 1 ? a : assign(scaled, a);
  for (index_t j = 0; j < a.cols; ++j)
    column_loops<Arch>::scale(&scaled(0, j), &columns(0, j), a.rows, d[j]);
  return scaled;
}

template <class Arch>
matrix<double> with_fixed_signs(dense_evaluator<Arch>& e, const matrix<double>& u) {
  using loops = column_loops<Arch>;
  const auto signs = fill_vector(e.temporary(u.cols, 1), [&](index_t j) {
    const double* column = &u(0, j);
    const auto [low, high] = loops::extremes(column, u.rows);
    if (high != -low) return high < -low ? -1.0 : 1.0;
    const auto is_extreme = [high = high](double x) { return !(abs(x) < high); };
    return *std::find_if(column, column + u.rows, is_extreme) < 0 ? -1.0 : 1.0;
  });
  return scale_columns(e, u, signs);
}

/// Tabulates the lower triangle, eight rows at a time, for a function that has no parameters.
template <class Arch, template <class> class Function>
requires std::is_empty_v<Function<double>> matrix<double> slopes_of(dense_evaluator<Arch>& e,
                                                                    const Function<double>& /*f*/,
                                                                    const matrix<double>& values) {
  using real = pack<Arch>;
  constexpr index_t lanes = lanes_of<real>;
  const index_t n = values.rows;
  const Function<real> f;
  const matrix<double> slopes = e.temporary(n, n);
  const temporaries scope(e);
  const matrix<double> heights = e.temporary(n, 1);
  for (index_t i = 0; i < n; i += lanes) {
    const real x = real::load(&values[i], n - i);
    const real y = f.value(x);
    y.store(&heights[i], n - i);
    for (index_t j = 0; j < std::min(i + lanes, n); ++j) {
      const real other = values[j];
      if constexpr (requires { f.divided_difference(x, x, x); }) {
        f.divided_difference(max(x, other), min(x, other), abs(y - heights[j]))
            .store(&slopes(i, j), n - i);
      } else {
        slope_between(f, x, other).store(&slopes(i, j), n - i);
      }
    }
  }
  return slopes;
}

}  // namespace gradkern::detail::spd
