// The spectrum of a matrix that a formula has computed, and functions of that matrix.
#pragma once

#include "gradkern/spd/linalg/algebra.hpp"
#include "gradkern/spd/linalg/functions.hpp"

namespace gradkern::detail::spd {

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

  /// The gradient of S, given the symmetric gradient `dy` of `function(f)`.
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
