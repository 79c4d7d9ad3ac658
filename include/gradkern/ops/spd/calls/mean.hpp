// The means of SPD matrices, with their gradients.
//
// A mean runs over B of x [..., B, n, n]. Weights [..., B] are not negative, and need not sum to 1.
// A matrix of weight 0 is masked: it may hold anything, and its gradient is 0.
#pragma once

#include "gradkern/ops/spd/mean_problem.hpp"

namespace gradkern {

/// The shape of a mean, in any metric.
inline shape karcher_mean_shape(const shape& x) {
  namespace spd = detail::spd;
  return spd::mean_problem(spd::karcher_call, spd::shape_only(x), {}, {}).mean_shape();
}

inline shape karcher_mean_shape(const shape& x, const shape& weights) {
  namespace spd = detail::spd;
  const optional_input<float> given = spd::shape_only(weights);
  return spd::mean_problem(spd::karcher_call, spd::shape_only(x), given, {}).mean_shape();
}

/// The mean in `params.metric`: the M at which the log maps of the xᵢ sum to 0. A mean that does
/// not converge is bad, unless `max_iterations` is set: then it is the last iterate, and
/// `converged` tells.
template <backend On, dtype T>
mean_result spd_mean(const On& on, input<T> x, view<T> mean, const mean_params& params = {}) {
  return detail::spd::submit_mean(on, detail::spd::any_mean_call, x, {}, mean, params);
}

template <backend On, dtype T>
mean_result spd_mean(const On& on, input<T> x, input<T> weights, view<T> mean,
                     const mean_params& params = {}) {
  return detail::spd::submit_mean(on, detail::spd::any_mean_call, x, weights, mean, params);
}

/// Gradient of `spd_mean`, by implicit differentiation at the `mean` that it converged to.
template <backend On, dtype T>
void spd_mean_backward(const On& on, input<T> dmean, input<T> x, input<T> mean, view<T> dx,
                       const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_mean_gradient<On, T>(on, spd::any_mean_backward_call, dmean, x, {}, mean, dx, {},
                                   params);
}

template <backend On, detail::spd::readable T>
void spd_mean_backward(const On& on, view<T> dmean, input<T> x, input<T> weights, input<T> mean,
                       optional_output<T> dx, optional_output<T> dweights,
                       const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_mean_gradient<On, std::remove_const_t<T>>(on, spd::any_mean_backward_call, dmean, x,
                                                        weights, mean, dx, dweights, params);
}

/// `spd_mean` in the affine-invariant metric: the M at which Σ logm(M^-½ xᵢ M^-½) vanishes.
template <backend On, dtype T>
mean_result karcher_mean(const On& on, input<T> x, view<T> mean, const mean_params& params = {}) {
  return detail::spd::submit_mean(on, detail::spd::karcher_call, x, {}, mean, params);
}

template <backend On, dtype T>
mean_result karcher_mean(const On& on, input<T> x, input<T> weights, view<T> mean,
                         const mean_params& params = {}) {
  return detail::spd::submit_mean(on, detail::spd::karcher_call, x, weights, mean, params);
}

/// Gradient of `karcher_mean`, by implicit differentiation at the `mean` that it converged to.
template <backend On, dtype T>
void karcher_mean_backward(const On& on, input<T> dmean, input<T> x, input<T> mean, view<T> dx,
                           const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_mean_gradient<On, T>(on, spd::karcher_backward_call, dmean, x, {}, mean, dx, {},
                                   params);
}

template <backend On, detail::spd::readable T>
void karcher_mean_backward(const On& on, view<T> dmean, input<T> x, input<T> weights, input<T> mean,
                           optional_output<T> dx, optional_output<T> dweights,
                           const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_mean_gradient<On, std::remove_const_t<T>>(on, spd::karcher_backward_call, dmean, x,
                                                        weights, mean, dx, dweights, params);
}

/// expm of the mean of logm(xᵢ).
template <backend On, dtype T>
void log_euclidean_mean(const On& on, input<T> x, view<T> mean, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_mean(on, spd::log_euclidean_call, x, {}, mean, spd::as_mean_params(params));
}

template <backend On, dtype T>
void log_euclidean_mean(const On& on, input<T> x, input<T> weights, view<T> mean,
                        const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_mean(on, spd::log_euclidean_call, x, weights, mean, spd::as_mean_params(params));
}

/// Gradient of `log_euclidean_mean`, from the `mean` that it gave.
template <backend On, dtype T>
void log_euclidean_mean_backward(const On& on, input<T> dmean, input<T> x, input<T> mean,
                                 view<T> dx, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_mean_gradient<On, T>(on, spd::log_euclidean_backward_call, dmean, x, {}, mean, dx, {},
                                   params);
}

template <backend On, detail::spd::readable T>
void log_euclidean_mean_backward(const On& on, view<T> dmean, input<T> x, input<T> weights,
                                 input<T> mean, optional_output<T> dx, optional_output<T> dweights,
                                 const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_mean_gradient<On, std::remove_const_t<T>>(on, spd::log_euclidean_backward_call, dmean,
                                                        x, weights, mean, dx, dweights, params);
}

}  // namespace gradkern
