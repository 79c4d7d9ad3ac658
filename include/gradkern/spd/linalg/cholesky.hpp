// Cholesky's factor of a positive definite matrix, by the left-looking algorithm, and its inverse
// by back substitution.
#pragma once

#include "gradkern/spd/linalg/evaluator.hpp"

namespace gradkern::detail::spd {

/// Replaces column-major X = L Lᵀ with L, and returns the lanes on which that factor exists.
template <class Real>
auto cholesky(const matrix<Real>& x) {
  const index_t n = x.rows;
  auto positive = Real(0.0) < Real(1.0);
  for (index_t j = 0; j < n; ++j) {
    Real* column = &x(0, j);
    index_t k = 0;
    for (; k + 4 <= j; k += 4) {  // four columns for each store
      const Real* done[]{&x(0, k), &x(0, k + 1), &x(0, k + 2), &x(0, k + 3)};
      const Real factor[]{done[0][j], done[1][j], done[2][j], done[3][j]};
      for (index_t i = j; i < n; ++i) {
        column[i] = column[i] - factor[0] * done[0][i] - factor[1] * done[1][i] -
                    factor[2] * done[2][i] - factor[3] * done[3][i];
      }
    }
    for (; k < j; ++k) {
      const Real* done = &x(0, k);
      const Real factor = done[j];
      for (index_t i = j; i < n; ++i) column[i] -= factor * done[i];
    }
    for (index_t i = 0; i < j; ++i) column[i] = Real(0.0);
    positive = positive && column[j] > Real(0.0);
    const Real inverse = 1.0 / sqrt(column[j]);
    for (index_t i = j; i < n; ++i) column[i] *= inverse;
  }
  return positive;
}

/// W = L^-ᵀ, for a lower triangular L. Both are column-major.
template <class Real>
void invert_transposed(const matrix<Real>& w, const matrix<Real>& l) {
  const index_t n = l.rows;
  for (index_t j = 0; j < n; ++j) {
    Real* column = &w(0, j);
    for (index_t i = j + 1; i < n; ++i) column[i] = Real(0.0);
    column[j] = 1.0 / l(j, j);
    for (index_t i = j - 1; i >= 0; --i) {
      const Real* below = &l(0, i);
      Real sum(0.0);
      for (index_t k = j; k > i; --k) sum -= below[k] * column[k];
      column[i] = sum * w(i, i);
    }
  }
}

// The same within a formula. An evaluator that has faster ones brings them through ADL.

template <evaluator E>
GRADKERN_HOST_DEVICE auto cholesky(E& /*e*/, const matrix_of<E>& x) {
  return cholesky(x);
}

template <evaluator E>
GRADKERN_HOST_DEVICE void invert_transposed(E& /*e*/, const matrix_of<E>& w,
                                            const matrix_of<E>& l) {
  invert_transposed(w, l);
}

}  // namespace gradkern::detail::spd
