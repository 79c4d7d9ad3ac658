// The simultaneous diagonalisation of a positive definite and a symmetric matrix, which the
// generalised eigenproblem and the affine-invariant metric are built on.
#pragma once

#include "gradkern/spd/arguments/prepared.hpp"
#include "gradkern/spd/linalg/definite.hpp"

namespace gradkern::detail::spd {

/// Diagonalises a base P and a symmetric Z at once: P = A Aᵀ and Z = A diag(values) Aᵀ. With P = R
/// Rᵀ, and the eigenvectors U of the whitened Z, that is A = R U.
template <evaluator E>
class pencil {
 public:
  GRADKERN_HOST_DEVICE pencil(E& e, const prepared<real_of<E>>& p, const matrix_of<E>& z,
                              domain of_z)
      : values(e.temporary(z.rows, 1)),
        vectors_(e.temporary(z.rows, z.rows)),
        whitener_(p.whitener),
        factor_(p.factor) {
    const temporaries scope(e);
    e.decompose(congruence(e, whitener_.transposed(), z), values, vectors_);
    if (of_z == domain::definite) require_positive(e, values);
  }

  /// A = R U
  GRADKERN_HOST_DEVICE matrix_of<E> basis(E& e) const { return product(e, factor_, vectors_); }
  /// B = A^-ᵀ, so that Bᵀ P B = I.
  GRADKERN_HOST_DEVICE matrix_of<E> dual(E& e) const { return product(e, whitener_, vectors_); }

  matrix_of<E> values;

 private:
  matrix_of<E> vectors_;
  matrix_of<E> whitener_;
  matrix_of<E> factor_;
};

/// How far rounding moves a base A, relative to itself: by the dtype's ε in each eigenvalue, or by
/// f64's in each element. The second is about ε trace(A⁻¹ diag(A)), which no choice of units
/// changes.
template <class Real>
GRADKERN_HOST_DEVICE Real whitening_error(const matrix<Real>& a, const matrix<Real>& whitener,
                                          double epsilon) {
  const Real trace =
      sum_over(a, [&](index_t i, index_t j) { return whitener(i, j) * a(i, i) * whitener(i, j); });
  return max(4 * f64_epsilon * trace, Real(epsilon * static_cast<double>(a.rows)));
}

}  // namespace gradkern::detail::spd
