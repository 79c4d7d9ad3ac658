// The formulas of the Stiefel manifold of m x n matrices W with W Wᵀ = I: the projection onto its
// tangent space, and the polar retraction.
#pragma once

#include "gradkern/ops/spd/formulas.hpp"
#include "gradkern/spd/arguments/prepared.hpp"
#include "gradkern/spd/linalg/definite.hpp"
#include "gradkern/spd/linalg/eigensystem.hpp"

namespace gradkern::detail::spd {

/// (A Bᵀ + B Aᵀ) / 2
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> symmetric_outer(E& e, const matrix_of<E>& a,
                                                  const matrix_of<E>& b) {
  return symmetrize(product(e, a, b.transposed()));
}

/// w, g -> v
struct stiefel_project_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto& w = it.in[0].full;
    const auto& g = it.in[1].full;
    it.out[0] = difference(e, g, product(e, symmetric_outer(e, g, w), w));
  }
};

/// w, g, dy -> dw, dg
struct stiefel_project_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto& w = it.in[0].full;
    const auto& g = it.in[1].full;
    const auto& dy = it.in[2].full;
    const auto normal = symmetric_outer(e, dy, w);
    if (it.wanted[0]) {
      const auto dw = product(e, symmetric_outer(e, g, w), dy);
      const auto rest = product(e, normal, g);
      it.out[0] = fill(dw, [&](index_t i, index_t j) { return -dw(i, j) - rest(i, j); });
    }
    if (it.wanted[1]) it.out[1] = difference(e, dy, product(e, normal, w));
  }
};

/// Y = (W + V) / size, whose largest element is 1 so that its Gram matrix Y Yᵀ is in range.
template <evaluator E>
struct stiefel_step {
  GRADKERN_HOST_DEVICE stiefel_step(E& e, const item_of<E>& it)
      : y(assign(e.temporary(it.in[0].full.rows, it.in[0].full.cols), it.in[0].full)) {
    add_scaled(y, real_of<E>(1.0), it.in[1].full);
    size = largest_magnitude(y);
    fill(y, [&](index_t i, index_t j) { return y(i, j) / size; });
  }

  matrix_of<E> y;
  real_of<E> size;
};

/// The spectrum of Y Yᵀ, for Y with independent rows.
template <evaluator E>
GRADKERN_HOST_DEVICE eigensystem<E> gram_spectrum(E& e, const matrix_of<E>& y) {
  const auto gram = multiply_symmetric(e, e.temporary(y.rows, y.rows), y, y.transposed());
  require_definite(e, gram, resolution(y.cols, 0));
  return {e, gram};
}

/// w, v -> (Y Yᵀ)^-½ Y
struct stiefel_retract_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const inverse_square_root<real_of<E>> f;
    const auto y = stiefel_step<E>(e, it).y;
    const auto gram = gram_spectrum(e, y);
    const auto once = it.out[0] = product(e, gram.function(e, f), y);
    // The Gram matrix squares the condition number, which costs orthogonality. Retracting the
    // result once more restores it.
    const auto ill = largest_magnitude(gram.values) > 4.0 * smallest(gram.values);
    if (!any(ill)) return;
    const auto twice = product(e, gram_spectrum(e, once).function(e, f), once);
    fill(once, [&](index_t i, index_t j) { return select(ill, twice(i, j), once(i, j)); });
  }
};

/// w, v, dy -> dw, dv
struct stiefel_retract_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const stiefel_step<E> step(e, it);
    const auto& dy = it.in[2].full;
    const inverse_square_root<real_of<E>> f;
    const auto gram = gram_spectrum(e, step.y);
    const auto direct = product(e, gram.function(e, f), dy);
    const auto half = product(e, gram.gradient(e, f, symmetric_outer(e, dy, step.y)), step.y);
    it.out[0] = it.out[1] = fill(direct, [&](index_t i, index_t j) {
      return (direct(i, j) + 2.0 * half(i, j)) / step.size;
    });
  }
};

}  // namespace gradkern::detail::spd
