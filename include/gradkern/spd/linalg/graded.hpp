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
    const Real& variance = x(i, i);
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

  // The most that a second pass can gain is the spread of the diagonal. A singular matrix is always
  // unresolved, so it must gain four digits, or eight if its own rounding is coarser than the
  // solver's. Any other must gain two, unless the sign of its least eigenvalue is in doubt.
  const Real ratio = diagonal_ratio<Real>(x);
  const Real rounding = resolution(x.rows, 0) * top;
  const auto mixed_units = ratio < select(least > -rounding, Real(1e-4), Real(graded_ratio));
  const auto worth_it = ratio < Real(1e-2) || least < rounding;
  return verdict{unresolved && mixed_units, unresolved && !mixed_units && worth_it};
}

}  // namespace gradkern::detail::spd
