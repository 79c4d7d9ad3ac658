// The formulas of BiMap (Huang and Van Gool, 2017) and of SPD batch norm (Brooks et al., 2019).
// Each is a congruence, A X Aᵀ.
#pragma once

#include "gradkern/ops/spd/formulas.hpp"
#include "gradkern/spd/arguments/prepared.hpp"
#include "gradkern/spd/linalg/algebra.hpp"

namespace gradkern::detail::spd {

/// x, w -> y
struct bimap_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = congruence(e, it.in[1].full, it.in[0].full);
  }
};

/// x, w, dy -> dx, dw
struct bimap_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto& w = it.in[1].full;
    const auto& dy = it.in[2].full;
    if (it.wanted[0]) it.out[0] = congruence(e, w.transposed(), dy);
    if (it.wanted[1]) it.out[1] = congruence_gradient(e, dy, w, it.in[0].full);
  }
};

/// x, mean^-½, bias^½ -> y
struct batch_norm_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = congruence(e, product(e, it.in[2].full, it.in[1].full), it.in[0].full);
  }
};

/// x, mean^-½, bias^½, dy -> the gradients of the first three
struct batch_norm_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto& [x, inverse_root, root, dy] = it.in;
    const auto map = product(e, root.full, inverse_root.full);
    if (it.wanted[0]) it.out[0] = congruence(e, map.transposed(), dy.full);
    if (!it.wanted[1] && !it.wanted[2]) return;
    const auto dmap = congruence_gradient(e, dy.full, map, x.full);
    if (it.wanted[1]) it.out[1] = symmetrize(product(e, root.full, dmap));
    if (it.wanted[2]) it.out[2] = symmetrize(product(e, dmap, inverse_root.full));
  }
};

}  // namespace gradkern::detail::spd
