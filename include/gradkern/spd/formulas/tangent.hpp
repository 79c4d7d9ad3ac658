// The formulas of tangent vectors in whitened coordinates.
//
// Another factor of the base point P would rotate the coordinates, so these take P^½ itself.
#pragma once

#include <numbers>

#include "gradkern/spd/formulas/geometry.hpp"

namespace gradkern::detail::spd {

GRADKERN_HOST_DEVICE inline index_t triangle_size(index_t n) {
  return n * (n + 1) / 2;
}

// With √2 off the diagonal these two keep inner products, so each is the other's gradient.

/// The upper triangle of symmetric S, row by row.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> flatten(E& e, const matrix_of<E>& s) {
  const auto v = e.temporary(triangle_size(s.rows), 1);
  for_each_column(s, [&](index_t j) {
    index_t next = v.rows - triangle_size(s.rows - j);
    v[next++] = s(j, j);
    for (index_t i = j + 1; i < s.rows; ++i) v[next++] = std::numbers::sqrt2 * s(i, j);
  });
  return v;
}

template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> unflatten(E& e, const matrix_of<E>& v, index_t n) {
  const auto s = e.temporary(n, n);
  for_each_column(s, [&](index_t j) {
    index_t next = v.rows - triangle_size(n - j);
    s(j, j) = v[next++];
    for (index_t i = j + 1; i < n; ++i) s(j, i) = s(i, j) = (std::numbers::sqrt2 / 2) * v[next++];
  });
  return s;
}

/// The spectrum of P^-½ X P^-½, for an item that begins with P^-½ and X.
template <evaluator E>
GRADKERN_HOST_DEVICE eigensystem<E> whitened_spectrum(E& e, const item_of<E>& it) {
  const eigensystem<E> whitened(e, congruence(e, it.in[0].full, it.in[1].full));
  require_positive(e, whitened.values);
  return whitened;
}

/// base^-½, x -> v
struct tangent_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = flatten(e, whitened_spectrum(e, it).function(e, logarithm<real_of<E>>{}));
  }
};

/// base^-½, x, dy -> the gradients of the first two
struct tangent_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto& inverse_root = it.in[0].full;
    const auto dwhitened = whitened_spectrum(e, it).gradient(
        e, logarithm<real_of<E>>{}, unflatten(e, it.in[2].full, inverse_root.rows));
    if (it.wanted[0]) {
      it.out[0] = symmetrize(congruence_gradient(e, dwhitened, inverse_root, it.in[1].full));
    }
    if (it.wanted[1]) it.out[1] = congruence(e, inverse_root, dwhitened);
  }
};

/// base^½, v -> x
struct untangent_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto& root = it.in[0].full;
    const eigensystem<E> v(e, unflatten(e, it.in[1].full, root.rows));
    it.out[0] = compose(e, product(e, root, v.vectors), v.values, [](auto l) { return exp(l); });
  }
};

/// base^½, v, dy -> the gradients of the first two
struct untangent_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto& root = it.in[0].full;
    const auto& dy = it.in[2].full;
    const exponential<real_of<E>> f;
    const eigensystem<E> v(e, unflatten(e, it.in[1].full, root.rows));
    if (it.wanted[0]) it.out[0] = symmetrize(congruence_gradient(e, dy, root, v.function(e, f)));
    if (it.wanted[1]) it.out[1] = flatten(e, v.gradient(e, f, congruence(e, root, dy)));
  }
};

}  // namespace gradkern::detail::spd
