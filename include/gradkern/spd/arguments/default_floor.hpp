// The floor of `reeig` and `logeig` where the caller gives none.
//
// It is a fraction of the mean magnitude of the diagonal, so it has the data's units. The result
// must also be positive definite once it is rounded to its dtype. That can take more: in f32 with
// hundreds of rows or a few dominant channels, or where the diagonal is small beside the rest. The
// floor is then doubled until it does. The factor is piecewise constant, so it has no gradient.
#pragma once

#include "gradkern/spd/linalg/algebra.hpp"

namespace gradkern::detail::spd {

inline constexpr double default_floor_fraction = 1e-4;

template <class Real>
GRADKERN_HOST_DEVICE Real mean_magnitude(const matrix<Real>& v) {
  const double share = 1 / static_cast<double>(v.rows);
  return sum_over(v, [&](index_t i, index_t) { return share * abs(v[i]); });
}

/// The default floor before any doubling.
template <class Real>
GRADKERN_HOST_DEVICE Real nominal_floor(const matrix<Real>& diagonal) {
  const Real mean = mean_magnitude(diagonal);
  return max(default_floor_fraction * select(mean == Real(0.0), Real(1.0), mean), Real(f64_min));
}

/// How far rounding to f32's subnormal numbers can move an eigenvalue. In f64 there is no such
/// error, since a floor is never subnormal.
GRADKERN_HOST_DEVICE inline double underflow_error(index_t n, double epsilon) {
  return epsilon == f32_epsilon ? static_cast<double>(n) * 0x1p-149 : 0;
}

/// A matrix whose eigenvalues are above this stays positive definite when it is rounded.
template <class Real>
GRADKERN_HOST_DEVICE Real safe_eigenvalue(index_t n, Real largest_diagonal, double epsilon) {
  return 2 * static_cast<double>(n) * resolution(n, epsilon) * largest_diagonal +
         underflow_error(n, epsilon);
}

/// Whether Y is still positive definite in a dtype of precision `epsilon`. Overwrites Y.
template <evaluator E>
GRADKERN_HOST_DEVICE mask_of<real_of<E>> survives_rounding(E& e, const matrix_of<E>& y,
                                                           double epsilon) {
  using real = real_of<E>;
  const auto squared_correlation = [&](index_t i, index_t j) -> real {
    if (i == j) return real(0.0);
    return y(i, j) / y(i, i) * (y(i, j) / y(j, j));
  };
  // This bounds both the λmax of D^-½ Y D^-½ and, times ε, the norm of what rounding adds to it.
  const real norm = 1.0 + sqrt(sum_over(y, squared_correlation));
  const real kept = 1.0 - 2 * resolution(y.rows, epsilon) * norm;
  const auto lowered = [&](index_t i, index_t j) -> real {
    if (i == j) return kept * y(i, j) - underflow_error(y.rows, epsilon);
    return y(i, j);
  };
  return e.has_shifted_cholesky(fill(y, lowered), 0);
}

/// The default floor of the matrix with this spectrum and diagonal, on the lanes in `wanted`.
template <evaluator E>
GRADKERN_HOST_DEVICE real_of<E> default_floor(E& e, const matrix_of<E>& values,
                                              const matrix_of<E>& vectors,
                                              const matrix_of<E>& diagonal, double epsilon,
                                              const mask_of<real_of<E>>& wanted) {
  using real = real_of<E>;
  real floor = nominal_floor(diagonal);
  const real least = smallest(values);
  const real rise = max(floor - least, real(0.0));
  const real safe = safe_eigenvalue<real>(values.rows, largest_magnitude(diagonal) + rise, epsilon);
  auto too_low = wanted && max(floor, least) < safe;
  while (any(too_low)) {
    const temporaries scope(e);
    const auto y = compose(e, vectors, values, [&](real value) { return max(value, floor); });
    too_low =
        too_low && !survives_rounding(e, y, epsilon) && floor < largest_magnitude(values) + safe;
    floor = select(too_low, 2.0 * floor, floor);
  }
  return floor;
}

/// The derivatives of a default `floor` along the elements of the diagonal.
template <class Real>
GRADKERN_HOST_DEVICE void find_floor_slopes(const matrix<Real>& slopes,
                                            const matrix<Real>& diagonal, Real floor) {
  const Real slope = floor / mean_magnitude(diagonal) / static_cast<double>(diagonal.rows);
  fill_vector(slopes, [&](index_t i) {
    return select(diagonal[i] == Real(0.0), Real(0.0),
                  select(diagonal[i] < Real(0.0), -slope, slope));
  });
}

/// The diagonal of U diag(values) Uᵀ. An element counts as 0 where its terms cancel to less than
/// `uncertainty` times their size.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> diagonal_from_spectrum(E& e, const matrix_of<E>& values,
                                                         const matrix_of<E>& vectors,
                                                         double uncertainty) {
  using real = real_of<E>;
  return fill_vector(e.temporary(values.rows, 1), [&](index_t i) {
    real sum(0.0);
    real size(0.0);
    for (index_t k = 0; k < values.rows; ++k) {
      const real term = vectors(i, k) * vectors(i, k) * values[k];
      sum += term;
      size += abs(term);
    }
    return select(abs(sum) <= uncertainty * size, real(0.0), sum);
  });
}

}  // namespace gradkern::detail::spd
