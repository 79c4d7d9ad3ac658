// The Bures-Wasserstein metric, in which d(A, B)² = trace(A + B - 2 (A^½ B A^½)^½) (Bhatia, Jain
// and Lim, "On the Bures-Wasserstein distance between positive definite matrices", 2019).
//
// All of it follows from the optimal transport map, the symmetric T with T A T = B. With K = T - I:
//
//   distance     ‖K A^½‖
//   log map      K A + A K
//   exp map      (I + K) A (I + K), for the K whose log map is V
//   geodesic     (I + t K) A (I + t K)
//   mean         the M at which Σ wᵢ Kᵢ vanishes
//
// The base is factored as A = R Rᵀ with R = U Λ^½, and T = R^-ᵀ (Rᵀ B R)^½ R⁻¹. The product under
// the root has the square of A's condition number, but this R grades it by rows and columns, which
// lets the eigensolver keep its small eigenvalues.
#pragma once

#include "gradkern/spd/formulas/pencil.hpp"
#include "gradkern/spd/metrics/flat.hpp"
#include "gradkern/spd/metrics/newton_sample.hpp"

namespace gradkern::detail::spd {

namespace bures {

/// Rᵀ B R / unit². The product itself has the square of the data's unit, and could leave f64.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> sandwich(E& e, const matrix_of<E>& factor, const matrix_of<E>& b,
                                           real_of<E> unit) {
  return congruence(e, scaled(e, 1.0 / unit, factor).transposed(), b);
}

/// The transport from a base A to B. With Rᵀ B R = Q Σ² Qᵀ, it keeps F = R Q and H = F^-ᵀ, so that
/// A = F Fᵀ and T = H Σ Hᵀ.
template <class E>
class coupling {
  using real = real_of<E>;
  using square = matrix<real>;

 public:
  GRADKERN_HOST_DEVICE coupling(E& e, const prepared<real>& a, const square& b)
      : e_(e),
        a_(a),
        b_(b),
        unit_(trace(a.full)),
        roots_(e.temporary(b.rows, 1)),
        basis_(fresh()),
        dual_(fresh()) {
    const temporaries scope(e);
    const auto vectors = fresh();
    e.decompose(sandwich(e, a.factor, b, unit_), roots_, vectors);
    fill_vector(roots_, [&](index_t i) { return unit_ * sqrt(max(roots_[i], real(0.0))); });
    e.multiply(basis_, a.factor, vectors, triangle::both);
    e.multiply(dual_, a.whitener, vectors, triangle::both);
  }

  /// T
  GRADKERN_HOST_DEVICE square map() const {
    return compose(e_, dual_, roots_, [](real root) { return root; });
  }

  /// C = Qᵀ ((Rᵀ B R)^½ - Λ). It solves Σ C + C Λ = Fᵀ (B - A) R, so it keeps its digits where B is
  /// near A, and is exactly 0 where they are equal.
  GRADKERN_HOST_DEVICE square gap() const {
    const auto c = fresh();
    const temporaries scope(e_);
    const real inverse = 1.0 / unit_;
    fill(c, [&](index_t i, index_t j) { return inverse * (b_(i, j) - a_.full(i, j)); });
    const auto sum = product(e_, basis_.transposed(), product(e_, c, a_.factor));
    return fill(
        c, [&](index_t i, index_t j) { return sum(i, j) * (unit_ / (roots_[i] + a_.values[j])); });
  }

  GRADKERN_HOST_DEVICE real distance(const square& gap) const {
    return sqrt(sum_over(
        gap, [&](index_t i, index_t j) { return gap(i, j) * (gap(i, j) / a_.values[j]); }));
  }

  /// K = T - I
  GRADKERN_HOST_DEVICE square displacement(const square& gap) const { return restored(dual_, gap); }

  /// I - T⁻¹
  GRADKERN_HOST_DEVICE square reverse_displacement(const square& gap) const {
    require_positive(e_, roots_);
    const auto inverses = each(e_, roots_, [](real root) { return 1.0 / root; });
    return restored(scale_columns(e_, basis_, inverses), gap);
  }

  /// From the gradient of T, sets those of A and B that are asked for.
  GRADKERN_HOST_DEVICE void pull_back(const square& dmap, square* da, square* db) const {
    require_positive(e_, roots_);
    const auto& s = roots_;
    const auto rotated = congruence(e_, dual_.transposed(), dmap);
    if (da != nullptr) {
      *da = weighted_congruence(
          e_, dual_, rotated, [&](index_t i, index_t j) { return -s[j] * (s[i] / (s[i] + s[j])); });
    }
    if (db != nullptr) {
      *db = weighted_congruence(e_, basis_, rotated,
                                [&](index_t i, index_t j) { return 1.0 / (s[i] + s[j]); });
    }
  }

 private:
  GRADKERN_HOST_DEVICE square fresh() const { return e_.temporary(b_.rows, b_.rows); }

  /// left C R⁻¹, where that is symmetric.
  GRADKERN_HOST_DEVICE square restored(const square& left, const square& gap) const {
    const auto k = fresh();
    const temporaries scope(e_);
    return multiply_symmetric(e_, k, product(e_, left, gap), a_.whitener.transposed());
  }

  E& e_;
  const prepared<real>& a_;
  square b_;
  real unit_;
  square roots_;
  square basis_;
  square dual_;
};

/// The K with K A + A K = V. This map is its own adjoint.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> lyapunov(E& e, const prepared<real_of<E>>& a,
                                           const matrix_of<E>& v) {
  return weighted_congruence(
      e, a.vectors, congruence(e, a.vectors.transposed(), v),
      [&](index_t i, index_t j) { return 1.0 / (a.values[i] + a.values[j]); });
}

/// A B + B A, for symmetric A and B.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> anticommutator(E& e, const matrix_of<E>& a,
                                                 const matrix_of<E>& b) {
  return twice_symmetric(product(e, a, b));
}

/// s I + t A
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> with_identity(E& e, real_of<E> s, real_of<E> t,
                                                const matrix_of<E>& a) {
  const auto sum = scaled(e, t, a);
  for_each_column(sum, [&](index_t j) { sum(j, j) += s; });
  return sum;
}

}  // namespace bures

struct bures_wasserstein {
  /// The eigenvalues alone give the distance, unless the traces cancel or the small roots are lost.
  template <evaluator E>
  GRADKERN_HOST_DEVICE static real_of<E> distance(E& e, const item_of<E>& it) {
    using real = real_of<E>;
    const auto& a = it.in[0];
    const auto& b = it.in[1].full;
    const real unit = trace(a.full);
    const auto roots = e.temporary(b.rows, 1);
    const auto s = bures::sandwich(e, a.factor, b, unit);
    const real rounding = f64_epsilon * trace(s);
    // The shift spares a graded matrix the eigensolver's second pass.
    const real shift = 2 * graded_ratio * trace(s);
    for_each_column(s, [&](index_t j) { s(j, j) += shift; });
    e.eigenvalues(s, roots);
    fill_vector(roots, [&](index_t i) { return sqrt(max(roots[i] - shift, rounding)); });
    const real traces = unit + trace(b);
    const real square =
        traces - 2.0 * unit * sum_over(roots, [&](index_t i, index_t) { return roots[i]; });
    const real error =
        unit * sum_over(roots, [&](index_t i, index_t) { return rounding / roots[i]; });
    const auto accurate = square > 1e-3 * traces && error < 1e-9 * square;
    if (!any(!accurate)) return sqrt(square);
    const bures::coupling<E> pair(e, a, b);
    return select(accurate, real(sqrt(square)), pair.distance(pair.gap()));
  }

  template <evaluator E, class Scale>
  GRADKERN_HOST_DEVICE static void half_square_gradient(E& e, item_of<E>& it,
                                                        const Scale& scale_at) {
    const auto& a = it.in[0];
    const bures::coupling<E> pair(e, a, it.in[1].full);
    const auto gap = pair.gap();
    // The dtype's rounding of each eigenvalue, and f64's of each element.
    const auto n = static_cast<double>(gap.rows);
    const real_of<E> rounding =
        n * it.epsilon + sqrt(4 * n * f64_epsilon * whitening_error(a.full, a.whitener, 0));
    const real_of<E> scale = 0.5 * scale_at(pair.distance(gap), rounding * sqrt(trace(a.full)));
    if (it.wanted[0]) it.out[0] = scaled(e, -scale, pair.displacement(gap));
    if (it.wanted[1]) it.out[1] = scaled(e, scale, pair.reverse_displacement(gap));
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static matrix_of<E> log_map(E& e, const item_of<E>& it) {
    const bures::coupling<E> pair(e, it.in[0], it.in[1].full);
    return bures::anticommutator(e, pair.displacement(pair.gap()), it.in[0].full);
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static void log_map_gradient(E& e, item_of<E>& it, const matrix_of<E>& dy) {
    const bures::coupling<E> pair(e, it.in[0], it.in[1].full);
    pair.pull_back(bures::anticommutator(e, dy, it.in[0].full), if_wanted(it, 0), if_wanted(it, 1));
    if (!it.wanted[0]) return;
    const temporaries scope(e);
    add_scaled(it.out[0], real_of<E>(1.0),
               bures::anticommutator(e, dy, pair.displacement(pair.gap())));
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static matrix_of<E> exp_map(E& e, const item_of<E>& it,
                                                   const matrix_of<E>& v) {
    const auto map = bures::with_identity(e, 1.0, 1.0, bures::lyapunov(e, it.in[0], v));
    return congruence(e, map, it.in[0].full);
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static void exp_map_gradient(E& e, item_of<E>& it, const matrix_of<E>& v,
                                                    const matrix_of<E>& dy) {
    const auto& a = it.in[0];
    const auto k = bures::lyapunov(e, a, v);
    const auto map = bures::with_identity(e, 1.0, 1.0, k);
    it.out[1] = bures::lyapunov(e, a, symmetrize(congruence_gradient(e, dy, map, a.full)));
    if (!it.wanted[0]) return;
    it.out[0] = congruence(e, map, dy);
    add_scaled(it.out[0], real_of<E>(-1.0), bures::anticommutator(e, it.out[1], k));
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static matrix_of<E> geodesic(E& e, const item_of<E>& it) {
    const real_of<E> t = it.in[2].full[0];
    const bures::coupling<E> pair(e, it.in[0], it.in[1].full);
    return congruence(e, bures::with_identity(e, 1.0 - t, t, pair.map()), it.in[0].full);
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static void geodesic_gradient(E& e, item_of<E>& it) {
    const real_of<E> t = it.in[2].full[0];
    const auto& dy = it.in[3].full;
    const bures::coupling<E> pair(e, it.in[0], it.in[1].full);
    const auto part = bures::with_identity(e, 1.0 - t, t, pair.map());
    const auto dpart = symmetrize(congruence_gradient(e, dy, part, it.in[0].full));
    pair.pull_back(scaled(e, t, dpart), if_wanted(it, 0), if_wanted(it, 1));
    if (it.wanted[0]) add_scaled(it.out[0], real_of<E>(1.0), congruence(e, part, dy));
    if (it.wanted[2]) it.out[2] = scalar(e, dot(dpart, pair.displacement(pair.gap())));
  }

  /// A sample's term of the mean's equation Σ wᵢ (Rᵀ Xᵢ R)^½ = Λ, at the iterate R Rᵀ. Also leaves
  /// that sample's part of the Hessian in `s`.
  template <evaluator E>
  GRADKERN_HOST_DEVICE static matrix_of<E> root_term(E& e, const matrix_of<E>& factor,
                                                     const newton_sample<real_of<E>>& s) {
    const real_of<E> unit = dot(factor, factor);
    const auto roots = e.temporary(s.x.rows, 1);
    // The eigensolver's error is relative to the largest eigenvalue, and would keep the residual
    // up. It shows off the diagonal of the rotated matrix, where the root's derivative corrects it.
    const auto rotated = s.curvature;
    {
      const temporaries scope(e);
      const auto product = bures::sandwich(e, factor, s.x, unit);
      e.decompose(product, roots, s.vectors);
      assign(rotated, congruence(e, s.vectors.transposed(), product));
    }
    require_positive(e, fill_vector(roots, [&](index_t i) { return rotated(i, i); }));
    fill_vector(roots, [&](index_t i) { return sqrt(roots[i]); });
    const auto root = weighted_congruence(e, s.vectors, rotated, [&](index_t i, index_t j) {
      return (i == j ? 2.0 : 1.0) * unit / (roots[i] + roots[j]);
    });
    fill_symmetric(s.curvature,
                   [&](index_t i, index_t j) { return unit * curvature(roots[i], roots[j]); });
    return root;
  }

  /// What the mean's Hessian weighs a pair of roots by.
  template <class Real>
  GRADKERN_HOST_DEVICE static Real curvature(Real a, Real b) {
    return a * (b / (a + b));
  }

  /// Where the tangent vector R V Rᵀ leads from M = R Rᵀ.
  template <evaluator E>
  GRADKERN_HOST_DEVICE static matrix_of<E> moved(E& e, const prepared<real_of<E>>& m,
                                                 const matrix_of<E>& v) {
    const auto& l = m.values;
    const auto map = fill_symmetric(e.temporary(v.rows, v.rows), [&](index_t i, index_t j) {
      return (i == j ? 1.0 : 0.0) + v(i, j) * (sqrt(l[i]) * sqrt(l[j]) / (l[i] + l[j]));
    });
    return compose(e, product(e, m.vectors, map), l, [](real_of<E> value) { return value; });
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static void mean_gradient(E& e, item_of<E>& it) {
    const auto& z = it.in[3].full;
    const bures::coupling<E> pair(e, it.in[2], it.in[0].full);
    pair.pull_back(scaled(e, it.in[1].full[0], z), nullptr, if_wanted(it, 0));
    if (it.wanted[1]) it.out[1] = scalar(e, dot(z, pair.displacement(pair.gap())));
  }

 private:
  template <class Real>
  GRADKERN_HOST_DEVICE static matrix<Real>* if_wanted(item<Real>& it, int k) {
    return it.wanted[k] ? &it.out[k] : nullptr;
  }
};

}  // namespace gradkern::detail::spd
