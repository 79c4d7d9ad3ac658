// The formulas of eigh, of the functions of one matrix, and of BiMap.
#pragma once

#include "gradkern/core/spd/problem.hpp"

namespace gradkern::detail::spd {

/// x -> values, vectors
struct eigh_formula {
  template <engine E>
  static void apply(E& e, item_of<E>& it) {
    using real = real_of<E>;
    const auto& u = it.in[0].vectors;
    const auto signs = fill(e.temporary(u.cols, 1), [&](index_t j, index_t) {
      real largest(0.0);
      for (index_t i = 0; i < u.rows; ++i) {
        largest = select(abs(u(i, j)) > abs(largest), u(i, j), largest);
      }
      return select(largest < real(0.0), real(-1.0), real(1.0));
    });
    it.out = {it.in[0].values, scale_columns(e, u, signs)};
  }
};

/// spectrum, dvalues, dvectors -> dx
struct eigh_gradient {
  template <engine E>
  static void apply(E& e, item_of<E>& it) {
    using real = real_of<E>;
    const auto& x = it.in[0];
    const auto& dvalues = it.in[1].full;
    // Each of two equal eigenvalues may be off by the resolution.
    const real tie = 2 * resolution(x.values.rows, it.epsilon) * largest_magnitude(x.values);
    const auto turn = product(e, x.vectors.transposed(), it.in[2].full);
    const auto inner = fill_symmetric(turn, [&](index_t i, index_t j) {
      if (i == j) return dvalues[i];
      const real gap = x.values[j] - x.values[i];
      return select(abs(gap) <= tie, real(0.0), 0.5 * (turn(i, j) - turn(j, i)) / gap);
    });
    it.out[0] = congruence(e, x.vectors, inner);
  }
};

/// x -> y
template <template <class> class Function>
struct function_formula {
  template <engine E>
  static void apply(E& e, item_of<E>& it) {
    it.out[0] = matrix_function(e, Function<real_of<E>>{}, it.in[0]);
  }
};

/// x, dy -> dx
template <template <class> class Function>
struct function_gradient {
  template <engine E>
  static void apply(E& e, item_of<E>& it) {
    it.out[0] = matrix_function_gradient(e, Function<real_of<E>>{}, it.in[0], it.in[1].full);
  }
};

/// x, exponent -> y
struct power_formula {
  template <engine E>
  static void apply(E& e, item_of<E>& it) {
    it.out[0] = matrix_function(e, power<real_of<E>>{it.in[1].full[0]}, it.in[0]);
  }
};

/// x, exponent, dy -> dx, dexponent
struct power_gradient {
  template <engine E>
  static void apply(E& e, item_of<E>& it) {
    const auto& x = it.in[0];
    const power<real_of<E>> f{it.in[1].full[0]};
    const auto rotated = congruence(e, x.vectors.transposed(), it.in[2].full);
    if (it.wanted[0]) it.out[0] = gradient_from_rotated(e, f, x, rotated);
    real_of<E> sum(0.0);
    for (index_t i = 0; i < rotated.rows; ++i) {
      sum += rotated(i, i) * f.value(x.values[i]) * log(x.values[i]);
    }
    it.out[1] = scalar(e, sum);
  }
};

/// The gradient of A in A S Aᵀ: 2 dY A S.
template <engine E>
matrix_of<E> congruence_gradient(E& e, const matrix_of<E>& dy, const matrix_of<E>& a,
                                 const matrix_of<E>& s) {
  const auto half = product(e, product(e, dy, a), s);
  return fill(half, [&](index_t i, index_t j) { return 2.0 * half(i, j); });
}

/// x, w -> y
struct bimap_formula {
  template <engine E>
  static void apply(E& e, item_of<E>& it) {
    it.out[0] = congruence(e, it.in[1].full, it.in[0].full);
  }
};

/// x, w, dy -> dx, dw
struct bimap_gradient {
  template <engine E>
  static void apply(E& e, item_of<E>& it) {
    const auto& w = it.in[1].full;
    const auto& dy = it.in[2].full;
    if (it.wanted[0]) it.out[0] = congruence(e, w.transposed(), dy);
    if (it.wanted[1]) it.out[1] = congruence_gradient(e, dy, w, it.in[0].full);
  }
};

}  // namespace gradkern::detail::spd
