// The small matrices that formulas compute on, and the loops over their elements.
//
// `Real` is `double`, or a pack of SIMD vectors with one matrix on each lane. So code over `Real`
// chooses between values with `select`, and branches only on `any`.
//
// On a GPU a group of threads shares each matrix, and its `Real` brings parallel versions of these
// loops through ADL. So a formula must write elements only through the loops of this file.
#pragma once

#include <functional>
#include <utility>

#include "gradkern/spd/linalg/numbers.hpp"

namespace gradkern::detail::spd {

/// The integer that counts the elements of one matrix.
template <class Real>
struct element_index {
  using type = index_t;
};

/// A handle to column-major elements, or to their transpose. A vector is one column.
template <class Real>
struct matrix {
  using index = typename element_index<Real>::type;

  Real* data = nullptr;
  index rows = 0;
  index cols = 0;
  index row_stride = 1;
  index col_stride = rows;

  GRADKERN_HOST_DEVICE Real& operator()(index_t i, index_t j) const {
    return data[static_cast<index>(i) * row_stride + static_cast<index>(j) * col_stride];
  }
  /// The elements in the order in which they lie in memory.
  GRADKERN_HOST_DEVICE Real& operator[](index_t i) const { return data[i]; }
  GRADKERN_HOST_DEVICE index size() const { return rows * cols; }
  GRADKERN_HOST_DEVICE matrix transposed() const {
    return {data, cols, rows, col_stride, row_stride};
  }
};

/// The part of a product that is wanted.
enum class triangle { both, lower };

/// Calls `visit(j)` for each column. No call may write what another one reads.
template <class Real, class Visit>
void for_each_column(const matrix<Real>& m, const Visit& visit) {
  for (index_t j = 0; j < m.cols; ++j) visit(j);
}

/// Sets each element of a vector to `element(i)`.
template <class Real, class Element>
GRADKERN_HOST_DEVICE matrix<Real> fill_vector(const matrix<Real> v, const Element& element) {
  for_each_column(v.transposed(), [&](index_t i) { v[i] = element(i); });
  return v;
}

/// Sets each element to `element(i, j)`.
template <class Real, class Element>
matrix<Real> fill(const matrix<Real> m, const Element& element) {
  for (index_t j = 0; j < m.cols; ++j) {
    for (index_t i = 0; i < m.rows; ++i) m(i, j) = element(i, j);
  }
  return m;
}

/// The elements that share a cache line.
template <class Real>
inline constexpr index_t line_elements = ceil_div(64, sizeof(Real));

/// Calls `visit(i, j)` for each i >= j, in strips of columns whose mirror images are cache lines.
template <class Real, class Visit>
void for_each_in_lower(const matrix<Real>& m, const Visit& visit) {
  constexpr index_t strip = line_elements<Real>;
  const index_t n = m.rows;
  for (index_t first = 0; first < n; first += strip) {
    index_t i = first;
    for (; i + 1 < first + strip && i < n; ++i) {
      for (index_t j = first; j <= i; ++j) visit(i, j);
    }
    for (; i < n; ++i) {
      for (index_t k = 0; k < strip; ++k) visit(i, first + k);
    }
  }
}

/// Sets the lower triangle to `element(i, j)`, and mirrors it.
template <class Real, class Element>
matrix<Real> fill_symmetric(const matrix<Real> m, const Element& element) {
  for_each_in_lower(m, [m, &element](index_t i, index_t j) { m(j, i) = m(i, j) = element(i, j); });
  return m;
}

/// Copies the lower triangle to the upper one.
template <class Real>
matrix<Real> mirror(const matrix<Real> m) {
  for_each_in_lower(m, [m](index_t i, index_t j) { m(j, i) = m(i, j); });
  return m;
}

template <class Real>
matrix<Real> set_all(const matrix<Real>& m, double value) {
  return fill(m, [&](index_t, index_t) { return Real(value); });
}

template <class Real>
matrix<Real> assign(const matrix<Real>& to, const matrix<Real>& from) {
  return fill(to, [from](index_t i, index_t j) { return from(i, j); });
}

/// The sum of `term(i, j)` over the elements of `m`.
template <class Real, class Term>
Real sum_over(const matrix<Real>& m, const Term& term) {
  Real sum(0.0);
  for (index_t j = 0; j < m.cols; ++j) {
    for (index_t i = 0; i < m.rows; ++i) sum += term(i, j);
  }
  return sum;
}

// The next few walk through memory in order, so their matrices must be dense, and in one layout.

template <class Real, class Term, class Combine, index_t... Chain>
Real reduce_in_chains(index_t count, const Term& term, const Combine& combine,
                      std::integer_sequence<index_t, Chain...> /*chains*/) {
  constexpr index_t chains = sizeof...(Chain);
  Real results[chains];
  ((results[Chain] = Real(0.0)), ...);
  index_t i = 0;
  for (; i + chains <= count; i += chains)
    ((results[Chain] = combine(results[Chain], term(i + Chain))), ...);
  Real total(0.0);
  for (; i < count; ++i) total = combine(total, term(i));
  ((total = combine(total, results[Chain])), ...);
  return total;
}

/// Combines 0 and `term(i)` for each i under `count`. It keeps several running results, which hide
/// each other's latency, and which the compiler can put on one vector.
template <class Real, class Term, class Combine>
Real reduce_terms(index_t count, const Term& term, const Combine& combine) {
  constexpr index_t chains = line_elements<Real> == 1 ? 2 : 8;
  return reduce_in_chains<Real>(count, term, combine,
                                std::make_integer_sequence<index_t, chains>{});
}

/// sum += factor * term
template <class Real>
void add_scaled(const matrix<Real> sum, Real factor, const matrix<Real> term) {
  for (index_t i = 0; i < sum.size(); ++i) sum[i] += factor * term[i];
}

template <class Real>
Real dot(const matrix<Real>& a, const matrix<Real>& b) {
  return reduce_terms<Real>(
      a.size(), [&](index_t i) { return a[i] * b[i]; }, std::plus<>{});
}

template <class Real>
Real largest_magnitude(const matrix<Real>& m) {
  return reduce_terms<Real>(
      m.size(), [&](index_t i) { return abs(m[i]); },
      [](const Real& a, const Real& b) { return max(a, b); });
}

template <class Real>
Real smallest(const matrix<Real>& m) {
  Real least(infinity);
  for (index_t i = 0; i < m.size(); ++i) least = min(least, m[i]);
  return least;
}

template <class Real>
auto is_finite(const matrix<Real>& m) {
  // Zero times infinity or NaN is NaN.
  return reduce_terms<Real>(
             m.size(), [&](index_t i) { return 0.0 * m[i]; }, std::plus<>{}) == Real(0.0);
}

template <class Real>
GRADKERN_HOST_DEVICE Real trace(const matrix<Real>& m) {
  Real sum(0.0);
  for (index_t i = 0; i < m.rows; ++i) sum += m(i, i);
  return sum;
}

/// Matrices of one shape, one after another in memory.
template <class Real>
struct matrix_list {
  Real* data = nullptr;
  index_t rows = 0;
  index_t cols = 0;

  matrix<Real> operator[](index_t i) const { return {data + i * rows * cols, rows, cols}; }
};

}  // namespace gradkern::detail::spd
