// The formulas of the affine-invariant geometry: maps, transport, distance and batch norm.
//
// All but batch norm give the same result for any factor P = R Rᵀ of the base point in place of
// P^½. They take the one that `factorise` finds.
#pragma once

#include "gradkern/spd/formulas/spectral.hpp"

namespace gradkern::detail::spd {

/// Both matrices passed their test, so a whitened eigenvalue that is not positive is our rounding.
template <evaluator E>
GRADKERN_HOST_DEVICE void require_positive(E& e, const matrix_of<E>& values) {
  e.require(smallest(values) > real_of<E>(0.0), spd_status::decomposition_failed);
}

/// Diagonalises two matrices at once: P = A Aᵀ and Z = A diag(values) Aᵀ.
template <evaluator E>
class pencil {
 public:
  GRADKERN_HOST_DEVICE pencil(E& e, const prepared<real_of<E>>& p, const matrix_of<E>& z,
                              domain of_z)
      : values(e.temporary(z.rows, 1)),
        vectors_(e.temporary(z.rows, z.rows)),
        whitener_(p.whitener),
        factor_(p.factor) {
    const temporaries scope(e);
    e.decompose(congruence(e, whitener_.transposed(), z), values, vectors_);
    if (of_z == domain::definite) require_positive(e, values);
  }

  /// A
  GRADKERN_HOST_DEVICE matrix_of<E> basis(E& e) const { return product(e, factor_, vectors_); }
  /// B = A^-ᵀ
  GRADKERN_HOST_DEVICE matrix_of<E> dual(E& e) const { return product(e, whitener_, vectors_); }

  matrix_of<E> values;

 private:
  matrix_of<E> vectors_;
  matrix_of<E> whitener_;
  matrix_of<E> factor_;
};

/// base, z -> A f(values) Aᵀ
template <template <class> class Function, domain OfZ>
struct map_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const pencil<E> pair(e, it.in[0], it.in[1].full, OfZ);
    const Function<real_of<E>> f;
    it.out[0] = compose(e, pair.basis(e), pair.values, [&](auto value) { return f.value(value); });
  }
};

/// base, z, dy -> dbase, dz
template <template <class> class Function, domain OfZ>
struct map_gradient {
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
      // Z's weight is the slope of the chord of f, and the base's is that chord's intercept.
      const auto height = each(e, s, [&](auto value) { return f.value(value); });
      it.out[0] = weighted_congruence(
          e, dual, rotated, [&](index_t i, index_t j) { return height[j] - s[j] * slope(i, j); });
    }
    if (it.wanted[1]) it.out[1] = weighted_congruence(e, dual, rotated, slope);
  }
};

/// The map from P to Q: (Q P⁻¹)^½ = A diag(roots) Bᵀ.
template <evaluator E>
struct transport {
  GRADKERN_HOST_DEVICE transport(E& e, const item_of<E>& it)
      : pair(e, it.in[0], it.in[1].full, domain::definite),
        roots(each(e, pair.values, [](auto value) { return sqrt(value); })),
        basis(pair.basis(e)),
        dual(pair.dual(e)),
        map(product(e, scale_columns(e, basis, roots), dual.transposed())) {}

  pencil<E> pair;
  matrix_of<E> roots, basis, dual, map;
};

/// from, to, v -> out
struct transport_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = congruence(e, transport<E>(e, it).map, it.in[2].full);
  }
};

/// from, to, v, dy -> dfrom, dto, dv
struct transport_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const transport<E> t(e, it);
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

/// The logarithms of the eigenvalues of Wᵀ B W, and its eigenvectors unless `vectors` is empty.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> whitened_logs(E& e, const matrix_of<E>& whitener,
                                                const matrix_of<E>& a, const matrix_of<E>& b,
                                                const matrix_of<E>& vectors) {
  using real = real_of<E>;
  // For B near A, whitening B - A keeps the digits of a small distance, and makes that of equal
  // matrices exactly 0. For a B much smaller than A, the difference has lost B.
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

/// a, b -> d
struct distance_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto logs = whitened_logs(e, it.in[0].whitener, it.in[0].full, it.in[1].full, {});
    it.out[0] = scalar(e, sqrt(dot(logs, logs)));
  }
};

/// The gradients of d² / 2 for the first two inputs, times `scale_at(d)`.
template <evaluator E, class Scale>
GRADKERN_HOST_DEVICE void half_square_gradient(E& e, item_of<E>& it, const Scale& scale_at) {
  using real = real_of<E>;
  const auto& a = it.in[0];
  const auto vectors = e.temporary(a.full.rows, a.full.rows);
  const auto logs = whitened_logs(e, a.whitener, a.full, it.in[1].full, vectors);
  const real scale = scale_at(sqrt(dot(logs, logs)));
  const auto dual = product(e, a.whitener, vectors);
  if (it.wanted[0]) it.out[0] = compose(e, dual, logs, [&](real l) { return -scale * l; });
  if (it.wanted[1]) it.out[1] = compose(e, dual, logs, [&](real l) { return scale * l * exp(-l); });
}

/// a, b, dy -> da, db
struct distance_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    using real = real_of<E>;
    half_square_gradient(e, it, [&](real distance) {
      const real level = rounding_level(it.in[0].full, it.in[0].whitener, it.epsilon);
      return select(distance <= level, real(0.0), it.in[2].full[0] / distance);
    });
  }

  /// How far rounding moves A: by the dtype's ε in each eigenvalue, or by f64's in each element.
  /// The second is about ε trace(A⁻¹ diag(A)), which no choice of units changes.
  template <class Real>
  GRADKERN_HOST_DEVICE static Real rounding_level(const matrix<Real>& a,
                                                  const matrix<Real>& whitener, double epsilon) {
    const Real trace = sum_over(
        a, [&](index_t i, index_t j) { return whitener(i, j) * a(i, i) * whitener(i, j); });
    return max(4 * f64_epsilon * trace, Real(epsilon * static_cast<double>(a.rows)));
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
