// The formulas of the generalised eigenproblem A V = B V Λ, with Vᵀ B V = I.
#pragma once

#include "gradkern/spd/formulas/eigh.hpp"
#include "gradkern/spd/formulas/pencil.hpp"

namespace gradkern::detail::spd {

/// a, b -> values, vectors
struct generalized_eigh_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const pencil<E> pair(e, it.in[1], it.in[0].full, domain::finite);
    it.out[0] = pair.values;
    it.out[1] = with_fixed_signs(e, pair.dual(e));
  }
};

/// a, b, dvalues, dvectors -> da, db
struct generalized_eigh_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    using real = real_of<E>;
    const auto& b = it.in[1];
    const pencil<E> pair(e, b, it.in[0].full, domain::finite);
    const auto& values = pair.values;
    const auto vectors = with_fixed_signs(e, pair.dual(e));
    const auto rotation = product(e, vectors.transposed(), it.in[3].full);
    // Whitening makes the eigenvalues uncertain by as much as rounding moves B.
    const real uncertainty = whitening_error(b.full, b.whitener, it.epsilon);
    const auto inner = rotated_eigh_gradient(e, values, it.in[2].full, rotation, uncertainty);
    if (it.wanted[0]) it.out[0] = congruence(e, vectors, inner);
    if (it.wanted[1]) {
      // The second term keeps Vᵀ B V = I. It is not divided by a gap, so it holds at a tie too.
      fill_symmetric(inner, [&](index_t i, index_t j) {
        return -0.5 * (values[i] + values[j]) * inner(i, j) -
               0.25 * (rotation(i, j) + rotation(j, i));
      });
      it.out[1] = congruence(e, vectors, inner);
    }
  }
};

}  // namespace gradkern::detail::spd
