// What Newton's method for a mean keeps of a sample. means/solver.hpp derives the Hessian.
#pragma once

#include "gradkern/spd/linalg/algebra.hpp"

namespace gradkern::detail::spd {

template <class Real>
struct newton_sample {
  matrix<Real> x;
  matrix<Real> vectors;    ///< U of x, in the frame of the iterate
  matrix<Real> curvature;  ///< K: the Hessian's eigenvalues, in the basis U

  /// For the Karcher mean, the largest element of K, which belongs to the extreme pair of
  /// eigenvalues. The least is 1.
  GRADKERN_HOST_DEVICE Real max_curvature() const {
    return x.rows > 0 ? curvature(x.rows - 1, 0) : Real(1.0);
  }
};

/// A sample's term of the Hessian along V: U (K ∘ (Uᵀ V U)) Uᵀ.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> hessian_term(E& e, const newton_sample<real_of<E>>& s,
                                               const matrix_of<E>& v) {
  return weighted_congruence(e, s.vectors, congruence(e, s.vectors.transposed(), v), s.curvature);
}

}  // namespace gradkern::detail::spd
