// The small matrices that formulas compute on, and the loops over their elements.
//
// `Real` is `double`, or a pack of SIMD vectors with one matrix on each lane. So code over `Real`
// chooses between values with `select`, and branches only on `any`.
//
// On a GPU a group of threads shares each matrix, and its `Real` brings parallel versions of these
// loops through ADL. So a formula must write elements only through the loops of this file.
#pragma once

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

/// Sets the lower triangle to `element(i, j)`, and mirrors it.
template <class Real, class Element>
matrix<Real> fill_symmetric(const matrix<Real> m, const Element& element) {
  for (index_t j = 0; j < m.cols; ++j) {
    for (index_t i = j; i < m.rows; ++i) m(j, i) = m(i, j) = element(i, j);
  }
  return m;
}

/// Copies the lower triangle to the upper one.
template <class Real>
matrix<Real> mirror(const matrix<Real> m) {
  for (index_t j = 0; j < m.cols; ++j) {
    for (index_t i = j + 1; i < m.rows; ++i) m(j, i) = m(i, j);
  }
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

// The next two walk through memory in order, so both of their matrices must have the same layout.

/// sum += factor * term
template <class Real>
void add_scaled(const matrix<Real>& sum, Real factor, const matrix<Real>& term) {
  for (index_t i = 0; i < sum.size(); ++i) sum[i] += factor * term[i];
}

template <class Real>
Real dot(const matrix<Real>& a, const matrix<Real>& b) {
  Real sum(0.0);
  for (index_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

template <class Real>
Real largest_magnitude(const matrix<Real>& m) {
  Real largest(0.0);
  for (index_t i = 0; i < m.size(); ++i) largest = max(largest, abs(m[i]));
  return largest;
}

template <class Real>
Real smallest(const matrix<Real>& m) {
  Real least(infinity);
  for (index_t i = 0; i < m.size(); ++i) least = min(least, m[i]);
  return least;
}

template <class Real>
GRADKERN_HOST_DEVICE Real trace(const matrix<Real>& m) {
  Real sum(0.0);
  for (index_t i = 0; i < m.rows; ++i) sum += m(i, i);
  return sum;
}

template <class Real>
auto is_finite(const matrix<Real>& m) {
  const Real most(f64_max);
  auto finite = Real(0.0) < most;
  for (index_t i = 0; i < m.size(); ++i) finite = finite && abs(m[i]) <= most;
  return finite;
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
