// The formulas of BiMap (Huang and Van Gool, 2017) and of SPD batch norm (Brooks et al., 2019).
// Each is a congruence, A X Aᵀ.
#pragma once

#include "gradkern/ops/spd/formulas.hpp"
#include "gradkern/spd/arguments/prepared.hpp"
#include "gradkern/spd/linalg/algebra.hpp"

namespace gradkern::detail::spd {

/// The gradients of Y = A X Aᵀ, which share the product dY A.
template <evaluator E>
class congruence_gradients {
 public:
  GRADKERN_HOST_DEVICE congruence_gradients(E& e, const matrix_of<E>& dy, const matrix_of<E>& a)
      : e_(e), a_(a), dy_a_(product(e, dy, a)) {}

  GRADKERN_HOST_DEVICE matrix_of<E> of_x() const {
    return multiply_symmetric(e_, e_.temporary(a_.cols, a_.cols), a_.transposed(), dy_a_);
  }

  GRADKERN_HOST_DEVICE matrix_of<E> of_a(const matrix_of<E>& x) const {
    const auto half = product(e_, dy_a_, x);
    return fill(half, [&](index_t i, index_t j) { return 2.0 * half(i, j); });
  }

 private:
  E& e_;
  matrix_of<E> a_;
  matrix_of<E> dy_a_;
};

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
    const congruence_gradients<E> gradients(e, it.in[2].full, it.in[1].full);
    if (it.wanted[0]) it.out[0] = gradients.of_x();
    if (it.wanted[1]) it.out[1] = gradients.of_a(it.in[0].full);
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
    const congruence_gradients<E> gradients(e, dy.full, product(e, root.full, inverse_root.full));
    if (it.wanted[0]) it.out[0] = gradients.of_x();
    if (!it.wanted[1] && !it.wanted[2]) return;
    const auto dmap = gradients.of_a(x.full);
    if (it.wanted[1]) it.out[1] = symmetrize(product(e, root.full, dmap));
    if (it.wanted[2]) it.out[2] = symmetrize(product(e, dmap, inverse_root.full));
  }
};

}  // namespace gradkern::detail::spd
