// Covariance matrices from signals, with their gradient.
#pragma once

#include "gradkern/ops/spd/covariance_problem.hpp"

namespace gradkern {

/// [..., channels, channels], for x [..., channels, samples].
inline shape covariance_shape(const shape& x) {
  namespace spd = detail::spd;
  return spd::covariance_problem<float>("covariance", spd::shape_only(x), {}).result_shape();
}

/// y = (1 - ρ) S + ρ F, where S is the covariance of the rows of x [..., channels, samples], and ρ
/// is the amount of `params.shrinkage`. F is (trace S / channels) I, or with the diagonal as
/// `params.target`, the diagonal of S.
template <backend On, dtype T>
void covariance(const On& on, input<T> x, view<T> y, const covariance_params& params = {}) {
  detail::spd::covariance_problem<T> p("covariance", x, params);
  p.y = y;
  detail::spd::submit(on, p);
}

/// The same, and each ρ goes to `amounts`, which has the leading axes only.
template <backend On, dtype T>
void covariance(const On& on, input<T> x, view<T> y, output<T> amounts,
                const covariance_params& params = {}) {
  detail::spd::covariance_problem<T> p("covariance", x, params);
  p.y = y;
  p.amounts = amounts;
  detail::spd::submit(on, p);
}

/// Gradient of `covariance`. It includes the way in which an estimated ρ depends on x.
template <backend On, dtype T>
void covariance_backward(const On& on, input<T> dy, input<T> x, view<T> dx,
                         const covariance_params& params = {}) {
  detail::spd::covariance_problem<T> p("covariance_backward", x, params);
  p.dy = dy;
  p.dx = dx;
  detail::spd::submit(on, p);
}

}  // namespace gradkern
