// A matrix moved part of the way to a multiple of the identity, or to its own diagonal.
#pragma once

#include "gradkern/spd/linalg/matrix.hpp"

namespace gradkern::detail::spd {

/// (1 - amount) M + amount F, for the target F of M. At a fixed amount, this map is linear and is
/// its own adjoint.
template <class Real>
struct shrunk_matrix {
  GRADKERN_HOST_DEVICE shrunk_matrix(const matrix<Real>& given, bool diagonal_target, Real share)
      : m(given),
        to_diagonal(diagonal_target),
        mean(trace(m) / static_cast<double>(m.rows)),
        amount(share) {}

  GRADKERN_HOST_DEVICE Real operator()(index_t i, index_t j) const {
    if (i != j) return (1.0 - amount) * m(i, j);
    if (to_diagonal) return m(i, i);
    return (1.0 - amount) * m(i, i) + amount * mean;
  }

  /// An element of M - F.
  GRADKERN_HOST_DEVICE Real deviation(index_t i, index_t j) const {
    if (i != j) return m(i, j);
    if (to_diagonal) return Real(0.0);
    return m(i, i) - mean;
  }

  GRADKERN_HOST_DEVICE Real amount_gradient(const matrix<Real>& dy) const {
    return -sum_over(m, [&](index_t i, index_t j) { return dy(i, j) * deviation(i, j); });
  }

  matrix<Real> m;
  bool to_diagonal;
  Real mean;  ///< of the diagonal
  Real amount;
};

}  // namespace gradkern::detail::spd
