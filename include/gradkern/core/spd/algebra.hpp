// Matrix expressions over any engine. Each returns a temporary, and frees those it used on the way.
#pragma once

#include "gradkern/core/spd/engine.hpp"
#include "gradkern/core/spd/functions.hpp"

namespace gradkern::detail::spd {

/// Frees the temporaries made during its life.
template <engine E>
class temporaries {
 public:
  explicit temporaries(E& e) : engine_(e), mark_(e.mark()) {}
  temporaries(const temporaries&) = delete;
  temporaries& operator=(const temporaries&) = delete;
  ~temporaries() { engine_.release(mark_); }

 private:
  E& engine_;
  decltype(std::declval<E&>().mark()) mark_;
};

template <engine E>
matrix_of<E> scalar(E& e, real_of<E> value) {
  const auto result = e.temporary(1, 1);
  result[0] = value;
  return result;
}

/// `f` of each element of a vector.
template <engine E, class F>
matrix_of<E> each(E& e, const matrix_of<E>& v, const F& f) {
  return fill(e.temporary(v.rows, 1), [&](index_t i, index_t) { return f(v[i]); });
}

/// (A + Aᵀ) / 2, in place.
template <class Real>
matrix<Real> symmetrize(const matrix<Real>& a) {
  return fill_symmetric(a, [&](index_t i, index_t j) { return 0.5 * a(i, j) + 0.5 * a(j, i); });
}

/// A - B
template <engine E>
matrix_of<E> difference(E& e, const matrix_of<E>& a, const matrix_of<E>& b) {
  return fill(e.temporary(a.rows, a.cols), [&](index_t i, index_t j) { return a(i, j) - b(i, j); });
}

/// factor * A
template <engine E>
matrix_of<E> scaled(E& e, real_of<E> factor, const matrix_of<E>& a) {
  return fill(e.temporary(a.rows, a.cols), [&](index_t i, index_t j) { return factor * a(i, j); });
}

/// A diag(d)
template <engine E>
matrix_of<E> scale_columns(E& e, const matrix_of<E>& a, const matrix_of<E>& d) {
  return fill(e.temporary(a.rows, a.cols), [&](index_t i, index_t j) { return a(i, j) * d[j]; });
}

/// A B
template <engine E>
matrix_of<E> product(E& e, const matrix_of<E>& a, const matrix_of<E>& b) {
  const auto c = e.temporary(a.rows, b.cols);
  e.multiply(c, a, b, triangle::both);
  return c;
}

/// C = A B, where that is symmetric. Mirroring one half makes it so exactly, at half the cost.
template <engine E>
matrix_of<E> multiply_symmetric(E& e, const matrix_of<E>& c, const matrix_of<E>& a,
                                const matrix_of<E>& b) {
  e.multiply(c, a, b, triangle::lower);
  return mirror(c);
}

/// A S Aᵀ, for symmetric S.
template <engine E>
matrix_of<E> congruence(E& e, const matrix_of<E>& a, const matrix_of<E>& s) {
  const auto c = e.temporary(a.rows, a.rows);
  const temporaries scope(e);
  return multiply_symmetric(e, c, product(e, a, s), a.transposed());
}

/// A diag(f(values)) Aᵀ
template <engine E, class F>
matrix_of<E> compose(E& e, const matrix_of<E>& a, const matrix_of<E>& values, const F& f) {
  const auto c = e.temporary(a.rows, a.rows);
  const temporaries scope(e);
  return multiply_symmetric(e, c, scale_columns(e, a, each(e, values, f)), a.transposed());
}

/// A (K ∘ S) Aᵀ, for symmetric S and K(i, j) = weight(i, j).
template <engine E, class Weight>
matrix_of<E> weighted_congruence(E& e, const matrix_of<E>& a, const matrix_of<E>& s,
                                 const Weight& weight) {
  const auto c = e.temporary(a.rows, a.rows);
  const temporaries scope(e);
  const auto weighted = fill_symmetric(
      e.temporary(s.rows, s.rows), [&](index_t i, index_t j) { return weight(i, j) * s(i, j); });
  return multiply_symmetric(e, c, product(e, a, weighted), a.transposed());
}

/// S = U Λ Uᵀ, for a symmetric S that a formula has computed.
template <engine E>
struct eigensystem {
  eigensystem(E& e, const matrix_of<E>& s)
      : values(e.temporary(s.rows, 1)), vectors(e.temporary(s.rows, s.rows)) {
    e.decompose(s, values, vectors);
  }

  /// U f(Λ) Uᵀ
  template <class Function>
  matrix_of<E> function(E& e, const Function& f) const {
    return compose(e, vectors, values, [&](real_of<E> value) { return f.value(value); });
  }

  /// The gradient of S, from the symmetric one of `function(f)`.
  template <class Function>
  matrix_of<E> gradient(E& e, const Function& f, const matrix_of<E>& dy) const {
    return weighted_congruence(
        e, vectors, congruence(e, vectors.transposed(), dy),
        [&](index_t i, index_t j) { return f.divided_difference(values[i], values[j]); });
  }

  matrix_of<E> values;
  matrix_of<E> vectors;
};

}  // namespace gradkern::detail::spd
