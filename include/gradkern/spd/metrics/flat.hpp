// The metrics that are Euclidean in some coordinates c = φ(X), and the Euclidean metric itself.
//
//   distance     ‖φ(A) - φ(B)‖
//   geodesic     ψ((1 - t) φ(P) + t φ(Q)), where ψ is the inverse of φ
//   mean         ψ(Σ wᵢ φ(Xᵢ))
//   log map      Dψ[φ(X) - φ(P)], with the derivative taken at φ(P)
//   exp map      ψ(φ(P) + Dψ⁻¹[V])
//
// Inputs are prepared as their coordinates, and `pull_back` carries each gradient through φ. So all
// that tells these metrics apart is a *chart*, which is ψ around one c. It is made from a prepared
// matrix or from bare coordinates, and has:
//
//   point()                       ψ(c)
//   derivative(h)                 Dψ[h]
//   inverse_derivative(v)         Dψ⁻¹[v]
//   gradient(g)                   the gradient of c in ⟨g, ψ(c)⟩, which is the adjoint of Dψ
//   inverse_gradient(g)           the adjoint of Dψ⁻¹
//   second_gradient(h, g)         the gradient of c in ⟨g, Dψ[h]⟩
//   rounding_level(a, epsilon)    how far rounding alone can move the coordinates of a
#pragma once

#include "gradkern/spd/arguments/prepared.hpp"
#include "gradkern/spd/linalg/algebra.hpp"

namespace gradkern::detail::spd {

/// The Frobenius norm, scaled on the way so that no square leaves the range of f64.
template <class Real>
GRADKERN_HOST_DEVICE Real frobenius_norm(const matrix<Real>& a) {
  const Real unit = max(largest_magnitude(a), Real(f64_min));
  const Real inverse = 1.0 / unit;
  return unit * sqrt(sum_over(a, [&](index_t i, index_t j) {
           const Real element = inverse * a(i, j);
           return element * element;
         }));
}

/// s A + t B
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> combination(E& e, real_of<E> s, const matrix_of<E>& a,
                                              real_of<E> t, const matrix_of<E>& b) {
  return fill(e.temporary(a.rows, a.cols),
              [&](index_t i, index_t j) { return s * a(i, j) + t * b(i, j); });
}

template <template <class> class Chart>
struct flat_metric {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static real_of<E> distance(E& e, const item_of<E>& it) {
    return frobenius_norm(difference(e, it.in[0].full, it.in[1].full));
  }

  template <evaluator E, class Scale>
  GRADKERN_HOST_DEVICE static void half_square_gradient(E& e, item_of<E>& it,
                                                        const Scale& scale_at) {
    const auto gap = difference(e, it.in[0].full, it.in[1].full);
    const real_of<E> scale =
        scale_at(frobenius_norm(gap), Chart<E>::rounding_level(it.in[0], it.epsilon));
    if (it.wanted[0]) it.out[0] = scaled(e, scale, gap);
    if (it.wanted[1]) it.out[1] = scaled(e, -scale, gap);
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static matrix_of<E> log_map(E& e, const item_of<E>& it) {
    return Chart<E>(e, it.in[0]).derivative(difference(e, it.in[1].full, it.in[0].full));
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static void log_map_gradient(E& e, item_of<E>& it, const matrix_of<E>& dy) {
    const Chart<E> base(e, it.in[0]);
    it.out[1] = base.gradient(dy);
    if (!it.wanted[0]) return;
    it.out[0] = base.second_gradient(difference(e, it.in[1].full, it.in[0].full), dy);
    add_scaled(it.out[0], real_of<E>(-1.0), it.out[1]);
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static matrix_of<E> exp_map(E& e, const item_of<E>& it,
                                                   const matrix_of<E>& v) {
    const auto step = Chart<E>(e, it.in[0]).inverse_derivative(v);
    return Chart<E>(e, combination(e, 1.0, it.in[0].full, 1.0, step)).point();
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static void exp_map_gradient(E& e, item_of<E>& it, const matrix_of<E>& v,
                                                    const matrix_of<E>& dy) {
    const Chart<E> base(e, it.in[0]);
    const auto step = base.inverse_derivative(v);
    const auto dend = Chart<E>(e, combination(e, 1.0, it.in[0].full, 1.0, step)).gradient(dy);
    it.out[1] = base.inverse_gradient(dend);
    if (it.wanted[0]) it.out[0] = difference(e, dend, base.second_gradient(step, it.out[1]));
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static matrix_of<E> geodesic(E& e, const item_of<E>& it) {
    return along_geodesic(e, it).point();
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static void geodesic_gradient(E& e, item_of<E>& it) {
    const real_of<E> t = it.in[2].full[0];
    const auto dc = along_geodesic(e, it).gradient(it.in[3].full);
    if (it.wanted[0]) it.out[0] = scaled(e, 1.0 - t, dc);
    if (it.wanted[1]) it.out[1] = scaled(e, t, dc);
    if (it.wanted[2]) it.out[2] = scalar(e, dot(dc, difference(e, it.in[1].full, it.in[0].full)));
  }

  /// The mean, from the weighted sum of its samples' coordinates.
  template <evaluator E>
  GRADKERN_HOST_DEVICE static matrix_of<E> mean(E& e, const matrix_of<E>& sum) {
    return Chart<E>(e, sum).point();
  }

  /// The gradient of that sum.
  template <evaluator E>
  GRADKERN_HOST_DEVICE static matrix_of<E> mean_adjoint(E& e, const prepared<real_of<E>>& m,
                                                        const matrix_of<E>& dmean) {
    return Chart<E>(e, m).gradient(dmean);
  }

  template <evaluator E>
  GRADKERN_HOST_DEVICE static void mean_gradient(E& e, item_of<E>& it) {
    const auto& z = it.in[3].full;
    it.out[1] = scalar(e, dot(z, difference(e, it.in[0].full, it.in[2].full)));
    it.out[0] = scaled(e, it.in[1].full[0], z);
  }

 private:
  template <evaluator E>
  GRADKERN_HOST_DEVICE static Chart<E> along_geodesic(E& e, const item_of<E>& it) {
    const real_of<E> t = it.in[2].full[0];
    return {e, combination(e, 1.0 - t, it.in[0].full, t, it.in[1].full)};
  }
};

/// The coordinates are the matrix.
template <class E>
class identity_chart {
  using real = real_of<E>;
  using square = matrix<real>;

 public:
  GRADKERN_HOST_DEVICE identity_chart(E& e, const square& c) : e_(e), c_(c) {}
  GRADKERN_HOST_DEVICE identity_chart(E& e, const prepared<real>& x) : e_(e), c_(x.full) {}

  GRADKERN_HOST_DEVICE square point() const { return c_; }
  GRADKERN_HOST_DEVICE static square derivative(const square& h) { return h; }
  GRADKERN_HOST_DEVICE static square inverse_derivative(const square& v) { return v; }
  GRADKERN_HOST_DEVICE static square gradient(const square& g) { return g; }
  GRADKERN_HOST_DEVICE static square inverse_gradient(const square& g) { return g; }
  GRADKERN_HOST_DEVICE square second_gradient(const square& /*h*/, const square& /*g*/) const {
    return set_all(e_.temporary(c_.rows, c_.rows), 0);
  }

  GRADKERN_HOST_DEVICE static real rounding_level(const prepared<real>& a, double epsilon) {
    return resolution(a.full.rows, 2 * epsilon) * frobenius_norm(a.full);
  }

 private:
  E& e_;
  square c_;
};

using euclidean = flat_metric<identity_chart>;

}  // namespace gradkern::detail::spd
