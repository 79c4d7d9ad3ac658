// Tells which matrices need a second decomposition, to keep the digits of their small eigenvalues.
#pragma once

#include "gradkern/spd/linalg/numbers.hpp"

namespace gradkern::detail::spd {

/// A matrix is *graded* if it is semidefinite, with eigenvalues that its elements determine better
/// than an ordinary solver does.
template <class Mask>
struct grading {
  Mask certain;
  Mask if_definite;  ///< it is graded if it has a Cholesky factor
};

/// The least positive element of the diagonal over the largest.
template <class Real, class Matrix>
GRADKERN_HOST_DEVICE Real diagonal_ratio(const Matrix& x) {
  Real loudest(0.0);
  Real faintest(infinity);
  for (index_t i = 0; i < x.rows; ++i) {
    const Real variance = x(i, i);
    loudest = max(loudest, variance);
    faintest = select(variance > Real(0.0), min(faintest, variance), faintest);
  }
  return faintest / loudest;
}

/// Judges `x` by the `least` and `top` eigenvalues that an ordinary solver found.
template <class Real, class Matrix>
GRADKERN_HOST_DEVICE auto grading_of(const Matrix& x, const Real& least, const Real& top) {
  // The rounding of f32 can take a semidefinite matrix this far under zero.
  constexpr double negative_ratio = 1e-4;
  const auto unresolved = least < Real(graded_ratio) * top && least > -negative_ratio * top;
  using verdict = grading<decltype(least < top)>;
  if (!any(unresolved)) return verdict{unresolved, unresolved};

  // A singular matrix is always unresolved, and gains only where its rows differ in scale. If its
  // own rounding is coarser than the solver's, they must differ by more.
  const Real ratio = select(least > -resolution(x.rows, 0) * top, Real(1e-4), Real(graded_ratio));
  const auto mixed_units = diagonal_ratio<Real>(x) < ratio;
  return verdict{unresolved && mixed_units, unresolved && !mixed_units};
}

}  // namespace gradkern::detail::spd
