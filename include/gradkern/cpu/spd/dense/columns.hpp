// Loops down the columns of one f64 matrix, with consecutive rows on the lanes.
#pragma once

#include <algorithm>
#include <utility>

#include "gradkern/cpu/simd.hpp"
#include "gradkern/spd/linalg/matrix.hpp"

namespace gradkern::detail::spd {

/// The elements of `m` in these rows and columns.
inline matrix<double> block(const matrix<double>& m, interval rows, interval cols) {
  return {m.data + rows.begin * m.row_stride + cols.begin * m.col_stride, rows.size(), cols.size(),
          m.row_stride, m.col_stride};
}

inline matrix<double> columns_of(const matrix<double>& m, interval cols) {
  return block(m, {0, m.rows}, cols);
}

template <class Arch>
struct column_loops {
  using vector = simd<double, Arch>;
  using batch = typename vector::batch;
  static constexpr index_t lanes = vector::lanes;

  /// Of `rows` rows, how many fall in vector number `v`.
  GRADKERN_INLINE static index_t rows_in(index_t v, index_t rows) {
    return std::clamp<index_t>(rows - v * lanes, 0, lanes);
  }

  static double dot(const double* x, const double* y, index_t rows) {
    batch even(0.0);
    batch odd(0.0);
    index_t i = 0;
    for (; i + 2 * lanes <= rows; i += 2 * lanes) {
      even = xsimd::fma(vector::load(x + i), vector::load(y + i), even);
      odd = xsimd::fma(vector::load(x + i + lanes), vector::load(y + i + lanes), odd);
    }
    for (; i < rows; i += lanes) {
      const index_t count = rows_in(0, rows - i);
      even = xsimd::fma(vector::load(x + i, count), vector::load(y + i, count), even);
    }
    return sum_lanes(even + odd);
  }

  /// The least and the greatest of 0 and some finite numbers.
  static std::pair<double, double> extremes(const double* x, index_t rows) {
    const auto lesser = [](batch a, batch b) { return xsimd::min(a, b); };
    const auto greater = [](batch a, batch b) { return xsimd::max(a, b); };
    batch low = vector::load(x + rows / lanes * lanes, rows % lanes);
    batch high = low;
    for (index_t i = 0; i + lanes <= rows; i += lanes) {
      low = lesser(low, vector::load(x + i));
      high = greater(high, vector::load(x + i));
    }
    return {fold_lanes(low, lesser).get(0), fold_lanes(high, greater).get(0)};
  }

  static double largest(const double* x, index_t rows) {
    const auto [low, high] = extremes(x, rows);
    return max(-low, high);
  }

  /// Transposes at most `lanes` rows and columns. The strides are those between columns.
  GRADKERN_INLINE static void transpose_square(double* to, index_t to_stride, const double* from,
                                               index_t from_stride, index_t rows, index_t cols) {
    batch square[lanes];
    if (rows == lanes && cols == lanes) {
      GRADKERN_UNROLL (j, lanes) square[j] = vector::load(from + j * from_stride);
      transpose(square);
      GRADKERN_UNROLL (i, lanes) vector::store(to + i * to_stride, square[i]);
      return;
    }
    GRADKERN_UNROLL (j, lanes)
      square[j] = vector::load(from + std::min<index_t>(j, cols - 1) * from_stride, rows);
    transpose(square);
    GRADKERN_UNROLL (i, lanes) {
      if (i < rows) vector::store(to + i * to_stride, square[i], cols);
    }
  }

  /// Lists `positions` in the ascending order of their keys, none of which is NaN. A key's place is
  /// the count of those before it, which takes no branch.
  static void argsort(const double* keys, interval positions, index_t* order) {
    const index_t size = positions.size();
    const batch one(1.0);
    const batch zero(0.0);
    for (index_t first = 0; first < size; first += lanes) {
      const index_t count = rows_in(0, size - first);
      const batch own = vector::load(keys + first, count);
      batch before = zero;
      for (index_t i = 0; i < first; ++i) before += xsimd::select(batch(keys[i]) <= own, one, zero);
      for (index_t i = first; i < size; ++i)
        before += xsimd::select(batch(keys[i]) < own, one, zero);
      double places[lanes];
      vector::store(places, before);
      for (index_t j = 0; j < count; ++j) {
        auto place = static_cast<index_t>(places[j]);
        for (index_t i = 0; i < j; ++i) place += keys[first + i] == keys[first + j] ? 1 : 0;
        order[place] = positions.begin + first + j;
      }
    }
  }

  /// y = scale (y - A c), where the coefficients c are a row vector.
  [[gnu::noinline]] static void eliminate(double* y, const matrix<double>& a,
                                          const matrix<double>& c, double scale = 1) {
    index_t row = 0;
    for (; row + strip_rows <= a.rows; row += strip_rows)
      eliminate_strip<true>(y, a, c, scale, row);
    if (row < a.rows) eliminate_strip<false>(y, a, c, scale, row);
  }

  /// (x, y) = (cos x - sin y, sin x + cos y)
  static void rotate(double* x, double* y, index_t rows, double cos, double sin) {
    for (index_t i = 0; i < rows; i += lanes) {
      const index_t count = rows_in(0, rows - i);
      const batch first = vector::load(x + i, count);
      const batch second = vector::load(y + i, count);
      vector::store(x + i, xsimd::fnma(batch(sin), second, cos * first), count);
      vector::store(y + i, xsimd::fma(batch(sin), first, cos * second), count);
    }
  }

  /// to = factor from
  static void scale(double* to, const double* from, index_t rows, double factor) {
    index_t i = 0;
    for (; i + lanes <= rows; i += lanes) vector::store(to + i, factor * vector::load(from + i));
    if (i < rows) vector::store(to + i, factor * vector::load(from + i, rows - i), rows - i);
  }

  static void copy(double* to, const double* from, index_t rows) { scale(to, from, rows, 1); }

 private:
  static constexpr int strip_vectors = 4;  // enough sums to hide the latency of an FMA
  static constexpr index_t strip_rows = strip_vectors * lanes;

  template <bool Whole>
  GRADKERN_INLINE static void eliminate_strip(double* y, const matrix<double>& a,
                                              const matrix<double>& c, double scale, index_t row) {
    const index_t rows = a.rows - row;
    const auto load = [rows](const double* from, int v) GRADKERN_INLINE {
      return Whole ? vector::load(from + v * lanes)
                   : vector::load(from + v * lanes, rows_in(v, rows));
    };
    batch sums[strip_vectors];
    GRADKERN_UNROLL (v, strip_vectors) sums[v] = load(y + row, v);
    for (index_t k = 0; k < a.cols; ++k) {
      const batch factor(c.data[k * c.col_stride]);
      const double* column = a.data + row + k * a.col_stride;
      GRADKERN_UNROLL (v, strip_vectors) sums[v] = xsimd::fnma(load(column, v), factor, sums[v]);
    }
    GRADKERN_UNROLL (v, strip_vectors) {
      double* to = y + row + v * lanes;
      Whole ? vector::store(to, scale * sums[v])
            : vector::store(to, scale * sums[v], rows_in(v, rows));
    }
  }
};

}  // namespace gradkern::detail::spd
