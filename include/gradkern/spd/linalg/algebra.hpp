// Matrix expressions over any evaluator. Each returns a temporary, and frees those it used on the
// way.
#pragma once

#include "gradkern/spd/formulas/functions.hpp"
#include "gradkern/spd/linalg/engine.hpp"

namespace gradkern::detail::spd {

/// Frees the temporaries made during its life.
template <evaluator E>
class temporaries {
 public:
  GRADKERN_HOST_DEVICE explicit temporaries(E& e) : evaluator_(e), mark_(e.mark()) {}
  temporaries(const temporaries&) = delete;
  temporaries& operator=(const temporaries&) = delete;
  GRADKERN_HOST_DEVICE ~temporaries() { evaluator_.release(mark_); }

 private:
  E& evaluator_;
  decltype(std::declval<E&>().mark()) mark_;
};

template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> scalar(E& e, real_of<E> value) {
  return fill_vector(e.temporary(1, 1), [&](index_t) { return value; });
}

/// `f` of each element of a vector.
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
  return fill_symmetric(a, [&](index_t i, index_t j) { return 0.5 * a(i, j) + 0.5 * a(j, i); });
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

template <evaluator E>
GRADKERN_HOST_DEVICE void require_finite(E& e, const matrix_of<E>& m) {
  e.require(is_finite(m), spd_status::non_finite);
}

/// Whether λmin / λmax of D^-½ X D^-½ is above `threshold`, for the diagonal D of X.
template <evaluator E>
GRADKERN_HOST_DEVICE mask_of<real_of<E>> is_definite(E& e, const matrix_of<E>& x,
                                                     double threshold) {
  // That λmax is at most n, so a Cholesky factorisation settles all but the marginal cases.
  const auto clear = e.has_shifted_cholesky(x, 2 * static_cast<double>(x.rows) * threshold);
  if (!any(!clear)) return clear;
  const temporaries scope(e);
  const auto unit = fill_symmetric(e.temporary(x.rows, x.rows), [&](index_t i, index_t j) {
    return x(i, j) / sqrt(x(i, i)) / sqrt(x(j, j));
  });
  // A diagonal element that is not positive has left a NaN. Zeros fail the test, but decompose.
  const auto finite = is_finite(unit);
  fill(unit, [&](index_t i, index_t j) { return select(finite, unit(i, j), real_of<E>(0.0)); });
  const auto values = e.temporary(x.rows, 1);
  e.eigenvalues(unit, values);
  return clear || values[0] > threshold * values[x.rows - 1];
}

template <evaluator E>
GRADKERN_HOST_DEVICE void require_definite(E& e, const matrix_of<E>& x, double threshold) {
  e.require(is_definite(e, x, threshold), spd_status::not_positive_definite);
}

/// S = U Λ Uᵀ, for a symmetric S that a formula has computed.
template <evaluator E>
struct eigensystem {
  GRADKERN_HOST_DEVICE eigensystem(E& e, const matrix_of<E>& s)
      : values(e.temporary(s.rows, 1)), vectors(e.temporary(s.rows, s.rows)) {
    e.decompose(s, values, vectors);
  }

  /// U f(Λ) Uᵀ
  template <class Function>
  GRADKERN_HOST_DEVICE matrix_of<E> function(E& e, const Function& f) const {
    return compose(e, vectors, values, [&](real_of<E> value) { return f.value(value); });
  }

  /// The gradient of S, from the symmetric one of `function(f)`.
  template <class Function>
  GRADKERN_HOST_DEVICE matrix_of<E> gradient(E& e, const Function& f,
                                             const matrix_of<E>& dy) const {
    return weighted_congruence(
        e, vectors, congruence(e, vectors.transposed(), dy),
        [&](index_t i, index_t j) { return f.divided_difference(values[i], values[j]); });
  }

  matrix_of<E> values;
  matrix_of<E> vectors;
};

}  // namespace gradkern::detail::spd
