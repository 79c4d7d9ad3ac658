// Reads an argument's matrix or its spectrum from the caller's tensor, checks it, and applies its
// floor. The elements come through `load(to, array, position, triangle)`, which a back end supplies
// through ADL.
#pragma once

#include "gradkern/spd/arguments/default_floor.hpp"
#include "gradkern/spd/arguments/prepared.hpp"
#include "gradkern/spd/linalg/definite.hpp"

namespace gradkern::detail::spd {

/// The back end's `load`. An evaluator that has a faster one brings it through ADL.
template <evaluator E, class Array>
GRADKERN_HOST_DEVICE void load(E& /*e*/, const matrix_of<E>& to, const Array& from,
                               const positions_of<E>& position, triangle part) {
  load(to, from, position, part);
}

template <evaluator E, class Array>
GRADKERN_HOST_DEVICE void load_matrix(E& e, const basic_argument<Array>& arg,
                                      const positions_of<E>& position, const matrix_of<E>& to) {
  const bool averaged = arg.symmetrized || arg.wanted == preparation::gradient;
  const bool whole = averaged || arg.wanted == preparation::dense;
  if (arg.source.present) {
    load(e, to, arg.source, position, whole ? triangle::both : triangle::lower);
  } else {
    set_all(to, 0);
  }
  if (averaged) symmetrize(to);
  if (arg.allowed != domain::unchecked) require_finite(e, to);
}

/// `is_definite`, for a matrix whose spectrum is known.
template <evaluator E, class Array>
GRADKERN_HOST_DEVICE mask_of<real_of<E>> has_definite_spectrum(E& e,
                                                               const basic_argument<Array>& arg,
                                                               const prepared<real_of<E>>& x) {
  using real = real_of<E>;
  const auto n = static_cast<double>(x.full.rows);
  const double threshold = resolution(x.full.rows, arg.source.epsilon());
  const real least = smallest(x.raw_values);
  // Scaling to a unit diagonal lowers λmin / λmax by at most n.
  const auto clear = least > 2 * n * threshold * largest_magnitude(x.raw_values);
  const auto marginal = !clear && least > real(0.0);
  if (!any(marginal)) return clear;
  const temporaries scope(e);
  const auto same = [](real value) { return value; };
  const auto full = arg.given_values.present ? compose(e, x.vectors, x.raw_values, same) : x.full;
  return clear || (marginal && is_definite(e, full, threshold));
}

/// Records a failure where the spectrum is outside the argument's domain.
template <evaluator E, class Array>
GRADKERN_HOST_DEVICE void check_spectrum(E& e, const basic_argument<Array>& arg,
                                         const prepared<real_of<E>>& x) {
  if (arg.allowed == domain::semidefinite) {
    const double epsilon = arg.source.epsilon();
    const double rounding =
        max(resolution(x.full.rows, epsilon), static_cast<double>(x.full.rows) * epsilon);
    e.require(smallest(x.raw_values) >= -rounding * largest_magnitude(x.raw_values),
              spd_status::not_positive_definite);
  } else if (arg.allowed == domain::definite) {
    e.require(has_definite_spectrum(e, arg, x), spd_status::not_positive_definite);
  }
}

/// Whether every eigenvalue is above the floor by more than a decomposition could err. A Cholesky
/// factorisation tells that at a small part of the cost of one.
template <evaluator E, class Array>
GRADKERN_HOST_DEVICE auto is_above_floor(E& e, const basic_argument<Array>& arg,
                                         const matrix_of<E>& x) {
  using real = real_of<E>;
  const temporaries scope(e);
  real floor(arg.floor.value);
  if (arg.floor.is_relative()) {
    const auto diagonal = diagonal_of(e, x);
    floor = max(nominal_floor(diagonal),
                safe_eigenvalue<real>(x.rows, largest_magnitude(diagonal), arg.source.epsilon()));
  }
  const real bound = floor + 2 * resolution(x.rows, 0) * trace(x);
  const auto lowered = [&](index_t i, index_t j) -> real {
    if (i == j) return x(i, j) - bound;
    return x(i, j);
  };
  return e.has_shifted_cholesky(fill(e.temporary(x.rows, x.rows), lowered), 0);
}

template <evaluator E, class Array>
GRADKERN_HOST_DEVICE void find_spectrum(E& e, const basic_argument<Array>& arg,
                                        const prepared<real_of<E>>& x) {
  if (arg.wanted != preparation::floor_test || any(!is_above_floor(e, arg, x.full))) {
    return e.decompose(x.full, x.raw_values, x.vectors);
  }
  fill_vector(x.raw_values, [&](index_t i) { return x.full(i, i); });
  fill(x.vectors, [](index_t i, index_t j) { return real_of<E>(i == j ? 1.0 : 0.0); });
}

/// The number that the eigenvalues are raised to. Also sets `x.floor_slopes`.
template <evaluator E, class Array>
GRADKERN_HOST_DEVICE real_of<E> find_floor(E& e, const basic_argument<Array>& arg,
                                           const prepared<real_of<E>>& x) {
  using real = real_of<E>;
  const real none(arg.allowed == domain::semidefinite ? 0 : -f64_max);
  set_all(x.floor_slopes, 0);
  if (!arg.floor.is_relative()) return arg.floor.present() ? real(arg.floor.value) : none;
  auto wanted = real(0.0) < real(1.0);
  if (arg.floor.rule == floor_rule::relative_if_singular) {
    wanted = !has_definite_spectrum(e, arg, x);
  }
  if (!any(wanted)) return none;
  const temporaries scope(e);
  const double epsilon = arg.source.epsilon();
  const auto diagonal =
      arg.given_values.present
          ? diagonal_from_spectrum(e, x.raw_values, x.vectors, 4 * resolution(x.full.rows, epsilon))
          : diagonal_of(e, x.full);
  const real floor = default_floor(e, x.raw_values, x.vectors, diagonal, epsilon, wanted);
  find_floor_slopes(x.floor_slopes, diagonal, floor);
  return select(wanted, floor, none);
}

/// Fills in the spectrum of `x`, from the caller's own if there is one, and applies the floor.
template <evaluator E, class Array>
GRADKERN_HOST_DEVICE void load_spectrum(E& e, const basic_argument<Array>& arg,
                                        const positions_of<E>& position,
                                        const prepared<real_of<E>>& x) {
  if (arg.given_values.present) {
    const bool kept = arg.given_values.cols == level_columns;
    load(e, kept ? x.levels() : x.raw_values, arg.given_values, position, triangle::both);
    load(e, x.vectors, arg.source, position, triangle::both);
    require_finite(e, x.raw_values);
    require_finite(e, x.vectors);
    if (kept) return;
  } else {
    load_matrix(e, arg, position, x.full);
    find_spectrum(e, arg, x);
  }
  if (!arg.floor.present()) check_spectrum(e, arg, x);
  const real_of<E> floor = find_floor(e, arg, x);
  fill_vector(x.values, [&](index_t i) { return max(x.raw_values[i], floor); });
}

}  // namespace gradkern::detail::spd
