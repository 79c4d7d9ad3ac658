// The formulas of the functions of one matrix: logm and its kin, powm, and SPDNet's ReEig.
#pragma once

#include "gradkern/ops/spd/formulas.hpp"
#include "gradkern/spd/arguments/matrix_function.hpp"

namespace gradkern::detail::spd {

/// Offers the spectrum of the input as outputs, so that a backward call need not decompose again.
template <class Real>
GRADKERN_HOST_DEVICE void output_spectrum(item<Real>& it) {
  it.out[1] = it.in[0].levels();
  it.out[2] = it.in[0].vectors;
}

/// x -> y, levels, vectors
template <template <class> class Function>
struct function_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = matrix_function(e, Function<real_of<E>>{}, it.in[0]);
    output_spectrum(it);
  }
};

/// x, dy -> dx
template <template <class> class Function>
struct function_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = matrix_function_gradient(e, Function<real_of<E>>{}, it.in[0], it.in[1].full);
  }
};

/// x -> y, levels, vectors. A matrix that is above the floor passes unchanged.
struct reeig_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    raise_to_floor(e, it.in[0]);
    it.out[0] = it.in[0].full;
    output_spectrum(it);
  }
};

/// x, dy -> dx
struct reeig_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = through_floor(e, it.in[0], it.in[1].full);
  }
};

/// x, exponent -> y
struct power_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = matrix_function(e, power<real_of<E>>{it.in[1].full[0]}, it.in[0]);
  }
};

/// The gradient of the exponent in A f(values) Aᵀ, given `rotated` = Aᵀ dY A.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> exponent_gradient(E& e, const power<real_of<E>>& f,
                                                    const matrix_of<E>& values,
                                                    const matrix_of<E>& rotated) {
  return scalar(e, sum_over(values, [&](index_t i, index_t) {
                  return rotated(i, i) * f.value(values[i]) * log(values[i]);
                }));
}

/// x, exponent, dy -> dx, dexponent
struct power_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto& x = it.in[0];
    const power<real_of<E>> f{it.in[1].full[0]};
    const auto rotated = congruence(e, x.vectors.transposed(), it.in[2].full);
    if (it.wanted[0]) it.out[0] = gradient_from_rotated(e, f, x, rotated);
    if (it.wanted[1]) it.out[1] = exponent_gradient(e, f, x.values, rotated);
  }
};

}  // namespace gradkern::detail::spd
