// A function of a prepared argument, Y = U f(max(Λ, floor)) Uᵀ, and its gradient.
//
// By the Daleckii-Krein theorem, dX = U (K ∘ (Uᵀ dY U)) Uᵀ, where K(i, j) is the divided difference
// of the scalar function at λi and λj. No gap between eigenvalues divides anything, so it holds at
// ties.
#pragma once

#include "gradkern/spd/arguments/prepared.hpp"
#include "gradkern/spd/linalg/algebra.hpp"
#include "gradkern/spd/linalg/functions.hpp"

namespace gradkern::detail::spd {

/// U f(Λ) Uᵀ
template <evaluator E, class Function>
GRADKERN_HOST_DEVICE matrix_of<E> matrix_function(E& e, const Function& f,
                                                  const prepared<real_of<E>>& x) {
  return compose(e, x.vectors, x.values, [&](real_of<E> value) { return f.value(value); });
}

/// Returns a function of i >= j that gives the divided difference of `f` at those two `values`.
template <evaluator E, class Function>
GRADKERN_HOST_DEVICE auto slopes_of(E& e, const Function& f, const matrix_of<E>& values) {
  if constexpr (requires(real_of<E> x) { f.divided_difference(x, x, x); }) {
    const auto heights = each(e, values, [&](real_of<E> value) { return f.value(value); });
    return [&f, x = values.data, y = heights.data](index_t i, index_t j) {
      return f.divided_difference(max(x[i], x[j]), min(x[i], x[j]), abs(y[i] - y[j]));
    };
  } else {
    return [&f, x = values.data](index_t i, index_t j) { return slope_between(f, x[i], x[j]); };
  }
}

/// Adds to `dx` what reaches X through a floor that depends on it.
template <class Real, class Function>
GRADKERN_HOST_DEVICE void add_floor_gradient(const matrix<Real>& dx, const Function& f,
                                             const prepared<Real>& x, const matrix<Real>& rotated) {
  const auto moves = was_floored(x) && largest_magnitude(x.floor_slopes) > Real(0.0);
  if (!any(moves)) return;
  const Real floor = smallest(x.values);
  const Real dfloor =
      f.divided_difference(floor, floor) * sum_over(x.values, [&](index_t i, index_t) {
        return select(x.raw_values[i] < floor, rotated(i, i), Real(0.0));
      });
  for_each_column(dx, [&](index_t i) {
    dx(i, i) = select(moves, dx(i, i) + dfloor * x.floor_slopes[i], dx(i, i));
  });
}

/// The gradient of X, given `rotated` = Uᵀ dY U.
template <evaluator E, class Function>
GRADKERN_HOST_DEVICE matrix_of<E> gradient_from_rotated(E& e, const Function& f,
                                                        const prepared<real_of<E>>& x,
                                                        const matrix_of<E>& rotated) {
  using real = real_of<E>;
  const bool floored = any(was_floored(x));
  const auto slope_at = slopes_of(e, f, x.values);
  const auto dx = weighted_congruence(e, x.vectors, rotated, [&](index_t i, index_t j) -> real {
    const real slope = slope_at(i, j);
    if (!floored) return slope;
    // Divided differences obey the chain rule. The floor's is exactly 1 where both are above it.
    const real gap = x.raw_values[i] - x.raw_values[j];
    const real at_tie = select(x.values[i] == x.raw_values[i], real(1.0), real(0.0));
    const real of_floor = select(gap == real(0.0), at_tie, (x.values[i] - x.values[j]) / gap);
    return select(of_floor == real(0.0), of_floor, of_floor * slope);
  });
  if (floored) add_floor_gradient(dx, f, x, rotated);
  return dx;
}

template <evaluator E, class Function>
GRADKERN_HOST_DEVICE matrix_of<E> matrix_function_gradient(E& e, const Function& f,
                                                           const prepared<real_of<E>>& x,
                                                           const matrix_of<E>& dy) {
  return gradient_from_rotated(e, f, x, congruence(e, x.vectors.transposed(), dy));
}

/// Rebuilds `x.full` from its floored spectrum, on the lanes where the floor raised a value.
template <evaluator E>
GRADKERN_HOST_DEVICE void raise_to_floor(E& e, const prepared<real_of<E>>& x) {
  const auto floored = was_floored(x);
  if (!any(floored)) return;
  const temporaries scope(e);
  const auto raised = matrix_function(e, identity<real_of<E>>{}, x);
  fill(x.full, [&](index_t i, index_t j) { return select(floored, raised(i, j), x.full(i, j)); });
}

/// The gradient of `raise_to_floor`.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> through_floor(E& e, const prepared<real_of<E>>& x,
                                                const matrix_of<E>& gradient) {
  const auto floored = was_floored(x);
  if (!any(floored)) return gradient;
  const auto through = matrix_function_gradient(e, identity<real_of<E>>{}, x, gradient);
  return fill(through,
              [&](index_t i, index_t j) { return select(floored, through(i, j), gradient(i, j)); });
}

}  // namespace gradkern::detail::spd
