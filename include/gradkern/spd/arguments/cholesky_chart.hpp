// The log-Cholesky coordinates of a matrix: the lower triangular L of X = L Lᵀ, with logarithms
// taken on the diagonal. Coordinates and their gradients are zero above the diagonal. The members
// are those of a chart in spd/metrics/flat.hpp.
#pragma once

#include "gradkern/spd/arguments/prepared.hpp"
#include "gradkern/spd/linalg/algebra.hpp"
#include "gradkern/spd/linalg/cholesky.hpp"

namespace gradkern::detail::spd {

template <class E>
class cholesky_chart {
  using real = real_of<E>;
  using square = matrix<real>;

 public:
  GRADKERN_HOST_DEVICE cholesky_chart(E& e, const square& c)
      : e_(e), l_(assign(e.temporary(c.rows, c.rows), c)) {
    for_each_column(l_, [&](index_t j) { l_(j, j) = exp(c(j, j)); });
  }
  GRADKERN_HOST_DEVICE cholesky_chart(E& e, const prepared<real>& x) : cholesky_chart(e, x.full) {}

  GRADKERN_HOST_DEVICE square point() const {
    return multiply_symmetric(e_, fresh(), l_, l_.transposed());
  }

  /// dL Lᵀ + L dLᵀ
  GRADKERN_HOST_DEVICE square derivative(const square& h) const {
    return twice_symmetric(product(e_, factor_step(fresh(), h), l_.transposed()));
  }

  /// dL = L Φ(L⁻¹ V L^-ᵀ), where Φ keeps the lower triangle and half of the diagonal.
  GRADKERN_HOST_DEVICE square inverse_derivative(const square& v) const {
    const auto h = fresh();
    const temporaries scope(e_);
    const auto whitened = congruence(e_, whitener().transposed(), v);
    return coordinate_step(h, product(e_, l_, lower_half(whitened)));
  }

  GRADKERN_HOST_DEVICE square gradient(const square& g) const {
    const auto dl = twice_product(g, l_);
    return factor_step(dl, dl);
  }

  GRADKERN_HOST_DEVICE square inverse_gradient(const square& g) const {
    const auto dv = fresh();
    const temporaries scope(e_);
    const auto inner = symmetrize(lower_half(product(e_, l_.transposed(), coordinate_step(dv, g))));
    return assign(dv, congruence(e_, whitener(), inner));
  }

  GRADKERN_HOST_DEVICE square second_gradient(const square& h, const square& g) const {
    const auto step = factor_step(fresh(), h);
    const auto dl = twice_product(g, step);
    // The diagonal of dL depends on that of L too.
    for_each_column(dl, [&](index_t j) {
      real along(0.0);
      for (index_t k = j; k < l_.rows; ++k) along += g(k, j) * l_(k, j);
      dl(j, j) += 2.0 * along * h(j, j);
    });
    return factor_step(dl, dl);
  }

  /// Rounding A moves row i of L by about ε |L(i, ·)| / L(i, i) of itself, which no choice of units
  /// changes. f64 also rounds each logarithm.
  GRADKERN_HOST_DEVICE static real rounding_level(const prepared<real>& a, double epsilon) {
    const auto& c = a.full;
    const auto n = static_cast<double>(c.rows);
    const real under = sqrt(sum_over(c, [&](index_t i, index_t j) -> real {
      if (i == j) return real(0.0);
      return c(i, j) * c(i, j);
    }));
    const auto diagonal = matrix<real>{c.data, c.rows, 1, c.row_stride + c.col_stride};
    const real condition = sum_over(diagonal, [&](index_t i, index_t) -> real {
      real variance(0.0);
      for (index_t k = 0; k < i; ++k) variance += c(i, k) * c(i, k);
      return n + abs(c(i, i)) + variance * exp(-2.0 * c(i, i));
    });
    return (n * epsilon + 4 * f64_epsilon * condition) * (1.0 + under);
  }

 private:
  GRADKERN_HOST_DEVICE square fresh() const { return e_.temporary(l_.rows, l_.rows); }

  GRADKERN_HOST_DEVICE square whitener() const {
    const auto w = fresh();
    invert_transposed(e_, w, l_);
    return w;
  }

  GRADKERN_HOST_DEVICE square twice_product(const square& a, const square& b) const {
    const auto half = product(e_, a, b);
    return fill(half, [&](index_t i, index_t j) { return 2.0 * half(i, j); });
  }

  /// The lower triangle of `from`, with its diagonal times `scale(i)`.
  template <class Scale>
  GRADKERN_HOST_DEVICE static square lower(const square& to, const square& from,
                                           const Scale& scale) {
    return fill(to, [&](index_t i, index_t j) -> real {
      if (i == j) return scale(i) * from(i, i);
      return i > j ? from(i, j) : real(0.0);
    });
  }
  GRADKERN_HOST_DEVICE static square lower_half(const square& s) {
    return lower(s, s, [](index_t) { return 0.5; });
  }
  /// The step of L for a step of the coordinates. This map is its own adjoint.
  GRADKERN_HOST_DEVICE square factor_step(const square& to, const square& h) const {
    return lower(to, h, [&](index_t i) { return l_(i, i); });
  }
  /// Its inverse.
  GRADKERN_HOST_DEVICE square coordinate_step(const square& to, const square& dl) const {
    return lower(to, dl, [&](index_t i) { return 1.0 / l_(i, i); });
  }

  E& e_;
  square l_;
};

}  // namespace gradkern::detail::spd
