// Access to the single lanes of a `Real`, each of which belongs to another matrix.
#pragma once

#include <array>
#include <cstddef>
#include <utility>

#include "gradkern/spd/linalg/matrix.hpp"

namespace gradkern::detail::spd {

template <class Real>
inline constexpr std::size_t lanes_of = sizeof(Real) / sizeof(double);  // NOLINT(*-sizeof-*)

/// One `T` for each lane.
template <class Real, class T>
using per_lane = std::array<T, lanes_of<Real>>;

template <class Real>
using mask_of = decltype(std::declval<Real>() < std::declval<Real>());

template <class Real>
double& lane_of(Real& x, std::size_t lane) {
  return reinterpret_cast<double*>(&x)[lane];
}
template <class Real>
double lane_of(const Real& x, std::size_t lane) {
  return reinterpret_cast<const double*>(&x)[lane];
}

/// A strided view of the matrix on one lane.
template <class Real>
matrix<double> matrix_on(const matrix<Real>& m, std::size_t lane) {
  constexpr index_t lanes = lanes_of<Real>;
  return {reinterpret_cast<double*>(m.data) + lane, m.rows, m.cols, m.row_stride * lanes,
          m.col_stride * lanes};
}

/// Calls `visit(lane)` for the lanes in `mask`.
template <class Real, class Visit>
void for_each_lane_in(const mask_of<Real>& mask, const Visit& visit) {
  if (!any(mask)) return;
  const Real flags = select(mask, Real(1.0), Real(0.0));
  for (std::size_t lane = 0; lane < lanes_of<Real>; ++lane) {
    if (lane_of(flags, lane) != 0) visit(lane);
  }
}

/// Copies one matrix to every lane.
template <class Real>
matrix<Real> broadcast_to(const matrix<Real>& to, const matrix<double>& from) {
  return fill(to, [&](index_t i, index_t j) { return Real(from(i, j)); });
}

}  // namespace gradkern::detail::spd
