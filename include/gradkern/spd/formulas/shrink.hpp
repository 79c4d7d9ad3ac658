// The formulas that shrink a given matrix by a given amount.
#pragma once

#include "gradkern/ops/spd/formulas.hpp"
#include "gradkern/spd/arguments/prepared.hpp"
#include "gradkern/spd/linalg/algebra.hpp"
#include "gradkern/spd/linalg/shrunk_matrix.hpp"

namespace gradkern::detail::spd {

/// `m`, shrunk by the amount in `it.in[1]` towards the target in `it.in[2]`.
template <class Real>
GRADKERN_HOST_DEVICE shrunk_matrix<Real> shrunk_as_in(const item<Real>& it, const matrix<Real>& m) {
  return {m, any(it.in[2].full[0] > Real(0.0)), it.in[1].full[0]};
}

/// x, amount, to_diagonal -> y
struct shrink_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto& x = it.in[0].full;
    it.out[0] = fill(e.temporary(x.rows, x.rows), shrunk_as_in(it, x));
  }
};

/// x, amount, to_diagonal, dy -> dx, damount
struct shrink_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto& dy = it.in[3].full;
    if (it.wanted[0]) it.out[0] = fill(e.temporary(dy.rows, dy.rows), shrunk_as_in(it, dy));
    if (it.wanted[1]) it.out[1] = scalar(e, shrunk_as_in(it, it.in[0].full).amount_gradient(dy));
  }
};

}  // namespace gradkern::detail::spd
