// Matrix expressions over any evaluator. Each returns its result as a new temporary, and frees
// those that it used on the way.
#pragma once

#include "gradkern/spd/linalg/evaluator.hpp"

namespace gradkern::detail::spd {

template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> scalar(E& e, real_of<E> value) {
  return fill_vector(e.temporary(1, 1), [&](index_t) { return value; });
}

/// The vector of `f` at each element of `v`.
template <evaluator E, class F>
GRADKERN_HOST_DEVICE matrix_of<E> each(E& e, const matrix_of<E>& v, const F& f) {
  return fill_vector(e.temporary(v.rows, 1), [&](index_t i) { return f(v[i]); });
}

template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> diagonal_of(E& e, const matrix_of<E>& a) {
  return fill_vector(e.temporary(a.rows, 1), [&](index_t i) { return a(i, i); });
}

/// (A + Aᵀ) / 2, in place.
template <class Real>
GRADKERN_HOST_DEVICE matrix<Real> symmetrize(const matrix<Real>& a) {
  return fill_symmetric(a, [a](index_t i, index_t j) { return 0.5 * a(i, j) + 0.5 * a(j, i); });
}

/// A + Aᵀ, in place.
template <class Real>
GRADKERN_HOST_DEVICE matrix<Real> twice_symmetric(const matrix<Real>& a) {
  return fill_symmetric(a, [&](index_t i, index_t j) { return a(i, j) + a(j, i); });
}

/// A - B
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> difference(E& e, const matrix_of<E>& a, const matrix_of<E>& b) {
  return fill(e.temporary(a.rows, a.cols), [&](index_t i, index_t j) { return a(i, j) - b(i, j); });
}

/// factor * A
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> scaled(E& e, real_of<E> factor, const matrix_of<E>& a) {
  return fill(e.temporary(a.rows, a.cols), [&](index_t i, index_t j) { return factor * a(i, j); });
}

/// A diag(d)
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> scale_columns(E& e, const matrix_of<E>& a,
                                                const matrix_of<E>& d) {
  return fill(e.temporary(a.rows, a.cols), [&](index_t i, index_t j) { return a(i, j) * d[j]; });
}

/// A B
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> product(E& e, const matrix_of<E>& a, const matrix_of<E>& b) {
  const auto c = e.temporary(a.rows, b.cols);
  e.multiply(c, a, b, triangle::both);
  return c;
}

/// C = A B, where that is symmetric. Mirroring one half makes it so exactly, at half the cost.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> multiply_symmetric(E& e, const matrix_of<E>& c,
                                                     const matrix_of<E>& a, const matrix_of<E>& b) {
  e.multiply(c, a, b, triangle::lower);
  return mirror(c);
}

/// A S Aᵀ, for symmetric S.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> congruence(E& e, const matrix_of<E>& a, const matrix_of<E>& s) {
  const auto c = e.temporary(a.rows, a.rows);
  const temporaries scope(e);
  return multiply_symmetric(e, c, product(e, a, s), a.transposed());
}

/// A diag(f(values)) Aᵀ
template <evaluator E, class F>
GRADKERN_HOST_DEVICE matrix_of<E> compose(E& e, const matrix_of<E>& a, const matrix_of<E>& values,
                                          const F& f) {
  const auto c = e.temporary(a.rows, a.rows);
  const temporaries scope(e);
  return multiply_symmetric(e, c, scale_columns(e, a, each(e, values, f)), a.transposed());
}

/// A (K ∘ S) Aᵀ, for symmetric S and K(i, j) = weight(i, j).
template <evaluator E, class Weight>
GRADKERN_HOST_DEVICE matrix_of<E> weighted_congruence(E& e, const matrix_of<E>& a,
                                                      const matrix_of<E>& s, const Weight& weight) {
  const auto c = e.temporary(a.rows, a.rows);
  const temporaries scope(e);
  const auto weighted = fill_symmetric(
      e.temporary(s.rows, s.rows), [&](index_t i, index_t j) { return weight(i, j) * s(i, j); });
  return multiply_symmetric(e, c, product(e, a, weighted), a.transposed());
}

/// The gradient of A in Y = A S Aᵀ, which is 2 dY A S for symmetric S and dY.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> congruence_gradient(E& e, const matrix_of<E>& dy,
                                                      const matrix_of<E>& a,
                                                      const matrix_of<E>& s) {
  const auto half = product(e, product(e, dy, a), s);
  return fill(half, [&](index_t i, index_t j) { return 2.0 * half(i, j); });
}

}  // namespace gradkern::detail::spd
