// The affine-invariant metric, in which d(P, Q) = ‖logm(P^-½ Q P^-½)‖ (Pennec, Fillard and Ayache,
// "A Riemannian framework for tensor computing", 2006).
//
// Nearly everything here diagonalises two matrices at once, as P = A Aᵀ and Q = A diag(s) Aᵀ (a
// `pencil`), and is then a function of the numbers s:
//
//   distance     ‖ln s‖
//   log map      A diag(ln s) Aᵀ, and with exp s the exp map
//   geodesic     A diag(sᵗ) Aᵀ
//   transport    V -> E V Eᵀ, for E = A diag(√s) A⁻¹
//
// These come out the same for any factor P = R Rᵀ in place of P^½, so they take the cheap one that
// `factorise` finds. Only the coordinates of a tangent vector need P^½ itself.
#pragma once

#include "gradkern/ops/spd/formulas.hpp"
#include "gradkern/spd/formulas/pencil.hpp"
#include "gradkern/spd/formulas/spectral.hpp"
#include "gradkern/spd/linalg/eigensystem.hpp"
#include "gradkern/spd/metrics/newton_sample.hpp"

namespace gradkern::detail::spd {

namespace affine {

/// The logarithms of the eigenvalues of Wᵀ B W, and its eigenvectors unless `vectors` is empty.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> whitened_logs(E& e, const matrix_of<E>& whitener,
                                                const matrix_of<E>& a, const matrix_of<E>& b,
                                                const matrix_of<E>& vectors) {
  using real = real_of<E>;
  // For B near A, whiten B - A. That keeps the digits of a small distance, and makes the distance
  // of equal matrices exactly 0. Elsewhere whiten B itself, which the difference could swamp.
  const auto s = congruence(e, whitener.transposed(), b);
  const auto far =
      dot(s, s) - 2.0 * trace(s) + static_cast<double>(a.rows) > real(0.25);  // ‖S - I‖²
  if (any(!far)) {
    const temporaries scope(e);
    const auto near = congruence(e, whitener.transposed(), difference(e, b, a));
    fill(s, [&](index_t i, index_t j) { return select(far, s(i, j), near(i, j)); });
  }
  const auto values = e.temporary(a.rows, 1);
  vectors.size() > 0 ? e.decompose(s, values, vectors) : e.eigenvalues(s, values);
  require_positive(e, each(e, values, [&](real value) { return select(far, value, 1.0 + value); }));
  return each(e, values, [&](real value) { return select(far, log(value), log1p(value)); });
}

/// A f(s) Aᵀ, for an item that begins with a base and Z.
template <evaluator E, class Function>
GRADKERN_HOST_DEVICE matrix_of<E> spectral_map(E& e, const item_of<E>& it, const Function& f,
                                               domain of_z) {
  const pencil<E> pair(e, it.in[0], it.in[1].full, of_z);
  return compose(e, pair.basis(e), pair.values, [&](auto value) { return f.value(value); });
}

/// base, z, dy -> dbase, dz
template <evaluator E, class Function>
GRADKERN_HOST_DEVICE void spectral_map_gradient(E& e, item_of<E>& it, const Function& f,
                                                domain of_z) {
  const pencil<E> pair(e, it.in[0], it.in[1].full, of_z);
  const auto& s = pair.values;
  const auto dual = pair.dual(e);
  const auto rotated = congruence(e, pair.basis(e).transposed(), it.in[2].full);
  const auto slope = fill_symmetric(e.temporary(s.rows, s.rows), [&](index_t i, index_t j) {
    return f.divided_difference(s[i], s[j]);
  });
  if (it.wanted[0]) {
    // Z's gradient weighs each pair of eigenvalues by the slope of the chord of f between them.
    // The base's gradient weighs it by that chord's intercept.
    const auto height = each(e, s, [&](auto value) { return f.value(value); });
    it.out[0] = weighted_congruence(
        e, dual, rotated, [&](index_t i, index_t j) { return height[j] - s[j] * slope(i, j); });
  }
  if (it.wanted[1]) it.out[1] = weighted_congruence(e, dual, rotated, slope);
}

/// The matrix that carries tangent vectors from P to Q: (Q P⁻¹)^½ = A diag(roots) A⁻¹.
template <evaluator E>
struct transport_map {
  GRADKERN_HOST_DEVICE transport_map(E& e, const item_of<E>& it)
      : pair(e, it.in[0], it.in[1].full, domain::definite),
        roots(each(e, pair.values, [](auto value) { return sqrt(value); })),
        basis(pair.basis(e)),
        dual(pair.dual(e)),
        map(product(e, scale_columns(e, basis, roots), dual.transposed())) {}

  pencil<E> pair;
  matrix_of<E> roots, basis, dual, map;
};

/// The spectrum of P^-½ X P^-½, for an item that begins with P^-½ and X.
template <evaluator E>
GRADKERN_HOST_DEVICE eigensystem<E> whitened_spectrum(E& e, const item_of<E>& it) {
  const eigensystem<E> whitened(e, congruence(e, it.in[0].full, it.in[1].full));
  require_positive(e, whitened.values);
  return whitened;
}

}  // namespace affine

/// Its tangent vectors' coordinates are those of P^-½ V P^-½, so that their length is the distance.
/// For them the base is prepared as P^-½ on the way there, and as P^½ on the way back.
struct affine_invariant {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static real_of<E> distance(E& e, const item_of<E>& it) {
    const auto logs = affine::whitened_logs(e, it.in[0].whitener, it.in[0].full, it.in[1].full, {});
    return sqrt(dot(logs, logs));
  }

  template <evaluator E, class Scale>
  GRADKERN_HOST_DEVICE static void half_square_gradient(E& e, item_of<E>& it,
                                                        const Scale& scale_at) {
    using real = real_of<E>;
    const auto& a = it.in[0];
    const auto vectors = e.temporary(a.full.rows, a.full.rows);
    const auto logs = affine::whitened_logs(e, a.whitener, a.full, it.in[1].full, vectors);
    const real scale =
        scale_at(sqrt(dot(logs, logs)), whitening_error(a.full, a.whitener, it.epsilon));
    const auto dual = product(e, a.whitener, vectors);
    if (it.wanted[0]) it.out[0] = compose(e, dual, logs, [&](real l) { return -scale * l; });
    if (it.wanted[1])
      it.out[1] = compose(e, dual, logs, [&](real l) { return scale * l * exp(-l); });
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static matrix_of<E> log_map(E& e, const item_of<E>& it) {
    const logarithm<real_of<E>> f;
    if (it.options.flattened) return affine::whitened_spectrum(e, it).function(e, f);
    return affine::spectral_map(e, it, f, domain::definite);
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static void log_map_gradient(E& e, item_of<E>& it, const matrix_of<E>& dy) {
    const logarithm<real_of<E>> f;
    if (!it.options.flattened) return affine::spectral_map_gradient(e, it, f, domain::definite);
    const auto& inverse_root = it.in[0].full;
    const auto dwhitened = affine::whitened_spectrum(e, it).gradient(e, f, dy);
    if (it.wanted[0]) {
      it.out[0] = symmetrize(congruence_gradient(e, dwhitened, inverse_root, it.in[1].full));
    }
    if (it.wanted[1]) it.out[1] = congruence(e, inverse_root, dwhitened);
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static matrix_of<E> exp_map(E& e, const item_of<E>& it,
                                                   const matrix_of<E>& v) {
    const exponential<real_of<E>> f;
    if (!it.options.flattened) return affine::spectral_map(e, it, f, domain::finite);
    const eigensystem<E> of_v(e, v);
    return compose(e, product(e, it.in[0].full, of_v.vectors), of_v.values,
                   [&](auto value) { return f.value(value); });
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static void exp_map_gradient(E& e, item_of<E>& it, const matrix_of<E>& v,
                                                    const matrix_of<E>& dy) {
    const exponential<real_of<E>> f;
    if (!it.options.flattened) return affine::spectral_map_gradient(e, it, f, domain::finite);
    const auto& root = it.in[0].full;
    const eigensystem<E> of_v(e, v);
    if (it.wanted[0]) it.out[0] = symmetrize(congruence_gradient(e, dy, root, of_v.function(e, f)));
    if (it.wanted[1]) it.out[1] = of_v.gradient(e, f, congruence(e, root, dy));
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static matrix_of<E> geodesic(E& e, const item_of<E>& it) {
    return affine::spectral_map(e, it, power<real_of<E>>{it.in[2].full[0]}, domain::definite);
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static void geodesic_gradient(E& e, item_of<E>& it) {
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

  /// A sample's term of the mean's descent direction: the logarithm of the whitened sample. Also
  /// leaves that sample's part of the Hessian in `s`.
  template <evaluator E>
  GRADKERN_HOST_DEVICE static matrix_of<E> tangent_term(E& e, const matrix_of<E>& whitener,
                                                        const newton_sample<real_of<E>>& s) {
    using real = real_of<E>;
    const auto values = e.temporary(s.x.rows, 1);
    e.decompose(congruence(e, whitener.transposed(), s.x), values, s.vectors);
    require_positive(e, values);
    const auto logs = each(e, values, [](real value) { return log(value); });
    fill_symmetric(s.curvature, [&](index_t i, index_t j) {
      // h coth h, for h = ½ ln(λi / λj). Near a tie the quotient cancels, and its series does not.
      const real h = 0.5 * (logs[i] - logs[j]);
      const real square = h * h;
      return select(h < real(1e-2), 1.0 + square * (1.0 / 3 - square * (1.0 / 45)),
                    h * ((values[i] + values[j]) / (values[i] - values[j])));
    });
    return compose(e, s.vectors, logs, [](real value) { return value; });
  }

  /// With the whitened Y = Wᵀ X W and V = Wᵀ Z W, dX = weight W logm_backward(V, Y) Wᵀ, and
  /// dweight = ⟨V, logm Y⟩.
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void mean_gradient(E& e, item_of<E>& it) {
    using real = real_of<E>;
    const pencil<E> pair(e, it.in[2], it.in[0].full, domain::definite);
    const auto dual = pair.dual(e);
    const auto rotated = congruence(e, dual.transposed(), it.in[3].full);
    it.out[0] = weighted_congruence(e, dual, rotated, [&](index_t i, index_t j) {
      return it.in[1].full[0] *
             logarithm<real>{}.divided_difference(pair.values[i], pair.values[j]);
    });
    it.out[1] = scalar(e, sum_over(pair.values, [&](index_t i, index_t) {
                         return rotated(i, i) * log(pair.values[i]);
                       }));
  }
};

/// from, to, v -> out
struct transport_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = congruence(e, affine::transport_map<E>(e, it).map, it.in[2].full);
  }
};

/// from, to, v, dy -> dfrom, dto, dv
struct transport_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const affine::transport_map<E> t(e, it);
    const auto& dy = it.in[3].full;
    if (it.wanted[2]) it.out[2] = congruence(e, t.map.transposed(), dy);
    if (!it.wanted[0] && !it.wanted[1]) return;
    // In the basis A, the square root's derivative divides by the sums of the roots.
    const auto dmap = congruence_gradient(e, dy, t.map, it.in[2].full);
    const auto dsquare = product(e, product(e, t.basis.transposed(), dmap), t.dual);
    fill(dsquare, [&](index_t i, index_t j) { return dsquare(i, j) / (t.roots[i] + t.roots[j]); });
    if (it.wanted[0]) {
      const auto dfrom = fill(e.temporary(dy.rows, dy.rows), [&](index_t i, index_t j) {
        return -t.pair.values[i] * dsquare(i, j);
      });
      it.out[0] = congruence(e, t.dual, symmetrize(dfrom));
    }
    if (it.wanted[1]) it.out[1] = congruence(e, t.dual, symmetrize(dsquare));
  }
};

}  // namespace gradkern::detail::spd
