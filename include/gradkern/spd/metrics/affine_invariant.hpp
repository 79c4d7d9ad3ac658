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

#include "gradkern/ops/spd/metrics.hpp"
#include "gradkern/spd/formulas/flatten.hpp"
#include "gradkern/spd/formulas/pencil.hpp"
#include "gradkern/spd/formulas/spectral.hpp"
#include "gradkern/spd/linalg/eigensystem.hpp"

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
  const auto s = congruence(
      e, whitener.transposed(),
      fill(e.temporary(a.rows, a.rows), [&](index_t i, index_t j) { return b(i, j) - a(i, j); }));
  const auto far = dot(s, s) > real(0.25);
  if (any(far)) {
    const auto direct = congruence(e, whitener.transposed(), b);
    fill(s, [&](index_t i, index_t j) { return select(far, direct(i, j), s(i, j)); });
  }
  const auto values = e.temporary(a.rows, 1);
  vectors.size() > 0 ? e.decompose(s, values, vectors) : e.eigenvalues(s, values);
  require_positive(e, each(e, values, [&](real value) { return select(far, value, 1.0 + value); }));
  return each(e, values, [&](real value) { return select(far, log(value), log1p(value)); });
}

/// base, z -> A f(s) Aᵀ, which is the log map or the exp map
template <template <class> class Function, domain OfZ>
struct spectral_map {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const pencil<E> pair(e, it.in[0], it.in[1].full, OfZ);
    const Function<real_of<E>> f;
    it.out[0] = compose(e, pair.basis(e), pair.values, [&](auto value) { return f.value(value); });
  }
};

/// base, z, dy -> dbase, dz
template <template <class> class Function, domain OfZ>
struct spectral_map_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const pencil<E> pair(e, it.in[0], it.in[1].full, OfZ);
    const Function<real_of<E>> f;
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
};

/// from, to, t -> y
struct geodesic {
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

/// from, to, v -> out
struct transport {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = congruence(e, transport_map<E>(e, it).map, it.in[2].full);
  }
};

/// from, to, v, dy -> dfrom, dto, dv
struct transport_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const transport_map<E> t(e, it);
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

/// The spectrum of P^-½ X P^-½, for an item that begins with P^-½ and X.
template <evaluator E>
GRADKERN_HOST_DEVICE eigensystem<E> whitened_spectrum(E& e, const item_of<E>& it) {
  const eigensystem<E> whitened(e, congruence(e, it.in[0].full, it.in[1].full));
  require_positive(e, whitened.values);
  return whitened;
}

/// base^-½, x -> v
struct tangent {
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
struct untangent {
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

/// x, weight, mean, z -> dx, dweight, for the adjoint Z of the Karcher mean.
///
/// With the whitened Y = Wᵀ X W and V = Wᵀ Z W, dX = weight W logm_backward(V, Y) Wᵀ, and dweight =
/// ⟨V, logm Y⟩.
struct mean_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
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

}  // namespace affine

/// What Newton's method for the mean keeps of a sample. spd/means/solver.hpp derives the Hessian.
template <class Real>
struct newton_sample {
  matrix<Real> x;
  matrix<Real> vectors;    ///< U of the whitened x
  matrix<Real> curvature;  ///< K: the Hessian's eigenvalues, in the basis U

  /// The largest element of K, which belongs to the extreme pair of eigenvalues. The least is 1.
  GRADKERN_HOST_DEVICE Real max_curvature() const {
    return x.rows > 0 ? curvature(x.rows - 1, 0) : Real(1.0);
  }
};

struct affine_invariant {
  using log_map = affine::spectral_map<logarithm, domain::definite>;
  using log_map_gradient = affine::spectral_map_gradient<logarithm, domain::definite>;
  using exp_map = affine::spectral_map<exponential, domain::finite>;
  using exp_map_gradient = affine::spectral_map_gradient<exponential, domain::finite>;
  using geodesic = affine::geodesic;
  using geodesic_gradient = affine::geodesic_gradient;
  using transport = affine::transport;
  using transport_gradient = affine::transport_gradient;
  using tangent = affine::tangent;
  using tangent_gradient = affine::tangent_gradient;
  using untangent = affine::untangent;
  using untangent_gradient = affine::untangent_gradient;
  using mean_gradient = affine::mean_gradient;

  template <evaluator E>
  GRADKERN_HOST_DEVICE static real_of<E> squared_distance(E& e, const prepared<real_of<E>>& a,
                                                          const prepared<real_of<E>>& b) {
    const auto logs = affine::whitened_logs(e, a.whitener, a.full, b.full, {});
    return dot(logs, logs);
  }

  template <evaluator E, class Scale>
  GRADKERN_HOST_DEVICE static void half_square_gradient(E& e, item_of<E>& it,
                                                        const Scale& scale_at) {
    using real = real_of<E>;
    const auto& a = it.in[0];
    const auto vectors = e.temporary(a.full.rows, a.full.rows);
    const auto logs = affine::whitened_logs(e, a.whitener, a.full, it.in[1].full, vectors);
    const real scale = scale_at(sqrt(dot(logs, logs)));
    const auto dual = product(e, a.whitener, vectors);
    if (it.wanted[0]) it.out[0] = compose(e, dual, logs, [&](real l) { return -scale * l; });
    if (it.wanted[1])
      it.out[1] = compose(e, dual, logs, [&](real l) { return scale * l * exp(-l); });
  }

  template <class Real>
  GRADKERN_HOST_DEVICE static Real rounding_level(const prepared<Real>& a, double epsilon) {
    return whitening_error(a.full, a.whitener, epsilon);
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

  /// A sample's term of the Hessian along V: U (K ∘ (Uᵀ V U)) Uᵀ.
  template <evaluator E>
  GRADKERN_HOST_DEVICE static matrix_of<E> hessian_term(E& e, const newton_sample<real_of<E>>& s,
                                                        const matrix_of<E>& v) {
    return weighted_congruence(e, s.vectors, congruence(e, s.vectors.transposed(), v), s.curvature);
  }
};

}  // namespace gradkern::detail::spd
