// Tests of a matrix that record a failure in the evaluator: that it is finite, and that it is
// positive definite by more than rounding.
#pragma once

#include "gradkern/spd/linalg/algebra.hpp"

namespace gradkern::detail::spd {

template <evaluator E>
GRADKERN_HOST_DEVICE void require_finite(E& e, const matrix_of<E>& m) {
  e.require(is_finite(m), spd_status::non_finite);
}

/// Whether λmin / λmax of D^-½ X D^-½ is above `threshold`, for the diagonal D of X. The scaling
/// makes the answer independent of the units of each row.
template <evaluator E>
GRADKERN_HOST_DEVICE mask_of<real_of<E>> is_definite(E& e, const matrix_of<E>& x,
                                                     double threshold) {
  // That λmax is at most n, so a Cholesky factorisation settles all but the marginal cases.
  const auto clear = e.has_shifted_cholesky(x, 2 * static_cast<double>(x.rows) * threshold);
  if (!any(!clear)) return clear;
  const temporaries scope(e);
  const auto unit = fill_symmetric(e.temporary(x.rows, x.rows), [&](index_t i, index_t j) {
    return x(i, j) / sqrt(x(i, i)) / sqrt(x(j, j));
  });
  // A diagonal element that is not positive has left a NaN, which would fail the eigensolver.
  // Replace such a matrix with zeros, which decompose and then fail the test below.
  const auto finite = is_finite(unit);
  fill(unit, [&](index_t i, index_t j) { return select(finite, unit(i, j), real_of<E>(0.0)); });
  const auto values = e.temporary(x.rows, 1);
  e.eigenvalues(unit, values);
  return clear || values[0] > threshold * values[x.rows - 1];
}

template <evaluator E>
GRADKERN_HOST_DEVICE void require_definite(E& e, const matrix_of<E>& x, double threshold) {
  e.require(is_definite(e, x, threshold), spd_status::not_positive_definite);
}

/// For the spectrum of one positive definite matrix whitened by another. Both have passed their own
/// tests, so an eigenvalue that is not positive is the fault of our rounding.
template <evaluator E>
GRADKERN_HOST_DEVICE void require_positive(E& e, const matrix_of<E>& values) {
  e.require(smallest(values) > real_of<E>(0.0), spd_status::decomposition_failed);
}

}  // namespace gradkern::detail::spd
