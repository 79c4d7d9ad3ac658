// Factors a base point as X = R Rᵀ, and finds the whitener W = R^-ᵀ.
#pragma once

#include "gradkern/spd/arguments/prepared.hpp"
#include "gradkern/spd/linalg/cholesky.hpp"
#include "gradkern/spd/linalg/eigensystem.hpp"

namespace gradkern::detail::spd {

/// Sets R = U Λ^½ and its whitener, on the lanes in `where`.
template <class Real>
GRADKERN_HOST_DEVICE void factor_from_spectrum(const prepared<Real>& x, const matrix<Real>& values,
                                               const matrix<Real>& vectors,
                                               const mask_of<Real>& where) {
  for_each_column(vectors, [&](index_t j) {
    const Real root = sqrt(values[j]);
    const Real inverse = 1.0 / root;
    for (index_t i = 0; i < values.rows; ++i) {
      x.factor(i, j) = select(where, vectors(i, j) * root, x.factor(i, j));
      x.whitener(i, j) = select(where, vectors(i, j) * inverse, x.whitener(i, j));
    }
  });
}

/// Factors a base, and returns a bound on its condition number. Cholesky's factor costs least. But
/// where the condition number is large, only the factor from the spectrum keeps the digits of a
/// whitened matrix.
template <evaluator E>
GRADKERN_HOST_DEVICE real_of<E> factorise(E& e, const prepared<real_of<E>>& x,
                                          spd_status if_singular) {
  using real = real_of<E>;
  cholesky(e, assign(x.factor, x.full));
  invert_transposed(e, x.whitener, x.factor);
  const real condition = trace(x.full) * dot(x.whitener, x.whitener);
  const auto ill = !(condition < real(1e8));
  if (!any(ill)) return condition;
  const temporaries scope(e);
  const auto [values, vectors] = eigensystem<E>(e, x.full);
  e.require(!ill || values[0] > real(0.0), if_singular);
  factor_from_spectrum(x, values, vectors, ill);
  return condition;
}

}  // namespace gradkern::detail::spd
