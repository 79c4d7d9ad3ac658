// The log-det distance, d² = ln det((A + B) / 2) - ½ ln det(A B) (Sra, "Positive definite matrices
// and the S-divergence", 2016). It comes from no Riemannian metric, so it has no maps.
//
// In terms of the logarithms l of the eigenvalues of A⁻¹ B, d² = Σ ln cosh(l / 2).
#pragma once

#include "gradkern/spd/arguments/factor.hpp"
#include "gradkern/spd/metrics/affine_invariant.hpp"
#include "gradkern/spd/metrics/flat.hpp"

namespace gradkern::detail::spd {

struct log_det {
  /// One Cholesky factor gives the distance, unless it is so small that the determinants cancel.
  template <evaluator E>
  GRADKERN_HOST_DEVICE static real_of<E> distance(E& e, const item_of<E>& it) {
    using real = real_of<E>;
    const auto& a = it.in[0];
    const auto& b = it.in[1];
    const auto middle = combination(e, 0.5, a.full, 0.5, b.full);
    cholesky(e, middle);
    const real square = sum_over(a.pivots, [&](index_t i, index_t) {
      return log(middle(i, i) / a.pivots[i] * (middle(i, i) / b.pivots[i]));
    });
    const auto far = square > real(1.0 / 32);
    if (!any(!far)) return sqrt(square);
    // A lane that is far compares A with itself here, which cannot fail.
    const auto near =
        fill(middle, [&](index_t i, index_t j) { return select(far, a.full(i, j), b.full(i, j)); });
    const auto logs = affine::whitened_logs(e, whitener_of(e, a), a.full, near, {});
    return sqrt(select(far, square, square_from(logs)));
  }

  template <evaluator E, class Scale>
  GRADKERN_HOST_DEVICE static void half_square_gradient(E& e, item_of<E>& it,
                                                        const Scale& scale_at) {
    using real = real_of<E>;
    const auto& a = it.in[0].full;
    const auto whitener = whitener_of(e, it.in[0]);
    const auto vectors = e.temporary(a.rows, a.rows);
    const auto logs = affine::whitened_logs(e, whitener, a, it.in[1].full, vectors);
    const real scale =
        scale_at(sqrt(square_from(logs)), 0.5 * whitening_error(a, whitener, it.epsilon));
    const auto slope = [&](real l) {
      const real rise = expm1(l);
      return 0.25 * scale * (rise / (rise + 2.0));  // the quotient is tanh(l / 2)
    };
    const auto dual = product(e, whitener, vectors);
    if (it.wanted[0]) it.out[0] = compose(e, dual, logs, [&](real l) { return -slope(l); });
    if (it.wanted[1])
      it.out[1] = compose(e, dual, logs, [&](real l) { return slope(l) * exp(-l); });
  }

 private:
  template <evaluator E>
  GRADKERN_HOST_DEVICE static matrix_of<E> whitener_of(E& e, prepared<real_of<E>> a) {
    a.whitener = e.temporary(a.full.rows, a.full.rows);
    const temporaries scope(e);
    a.factor = e.temporary(a.full.rows, a.full.rows);
    factorise(e, a, spd_status::decomposition_failed);
    return a.whitener;
  }

  template <class Real>
  GRADKERN_HOST_DEVICE static Real square_from(const matrix<Real>& logs) {
    return sum_over(logs, [&](index_t i, index_t) {
      const Real rise = expm1(0.5 * abs(logs[i]));
      return log1p(0.5 * rise * (rise / (1.0 + rise)));
    });
  }
};

}  // namespace gradkern::detail::spd
