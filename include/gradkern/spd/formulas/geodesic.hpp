// The formulas of the geodesic from P to Q: with P = A Aᵀ and Q = A diag(s) Aᵀ, it is A diag(sᵗ)
// Aᵀ.
#pragma once

#include "gradkern/spd/formulas/geometry.hpp"

namespace gradkern::detail::spd {

/// from, to, t -> y
struct geodesic_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const pencil<E> pair(e, it.in[0], it.in[1].full, domain::definite);
    const power<real_of<E>> f{it.in[2].full[0]};
    it.out[0] = compose(e, pair.basis(e), pair.values, [&](auto value) { return f.value(value); });
  }
};

/// from, to, t, dy -> dfrom, dto, dt
struct geodesic_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const pencil<E> pair(e, it.in[0], it.in[1].full, domain::definite);
    const power<real_of<E>> f{it.in[2].full[0]};
    const auto& s = pair.values;
    const auto dual = pair.dual(e);
    const auto rotated = congruence(e, pair.basis(e).transposed(), it.in[3].full);
    if (it.wanted[0]) {
      // P's weight is the intercept of the chord of f, in a form that does not cancel near t = 1.
      const power<real_of<E>> rest{1.0 - f.exponent};
      const auto height = each(e, s, [&](auto value) { return f.value(value); });
      it.out[0] = weighted_congruence(e, dual, rotated, [&](index_t i, index_t j) {
        return height[i] * rest.divided_difference(s[i], s[j]) * height[j];
      });
    }
    if (it.wanted[1]) {
      it.out[1] = weighted_congruence(
          e, dual, rotated, [&](index_t i, index_t j) { return f.divided_difference(s[i], s[j]); });
    }
    if (it.wanted[2]) it.out[2] = exponent_gradient(e, f, s, rotated);
  }
};

}  // namespace gradkern::detail::spd
