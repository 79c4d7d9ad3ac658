// Softmax and log-softmax along any axis, and their gradients.
#pragma once

#include "gradkern/ops/softmax/problem.hpp"

namespace gradkern {

/// y = exp(scale * x) / sum(exp(scale * x)) along `params.axis`.
/// x and y have one shape. y may be x.
template <backend On, dtype T>
void softmax(const On& on, input<T> x, view<T> y, const softmax_params& params = {}) {
  run(on, detail::describe_softmax<detail::softmax_op::forward>("softmax", on, x, x, y, params));
}

/// Gradient of softmax, from its output: dx = scale * y * (dy - sum(dy * y)) along `params.axis`.
/// dy, y and dx have one shape. dx may be dy or y.
template <backend On, dtype T>
void softmax_backward(const On& on, input<T> dy, input<T> y, view<T> dx,
                      const softmax_params& params = {}) {
  run(on, detail::describe_softmax<detail::softmax_op::backward>("softmax_backward", on, dy, y, dx,
                                                                 params));
}

/// y = scale * x - log(sum(exp(scale * x))) along `params.axis`.
/// x and y have one shape. y may be x.
template <backend On, dtype T>
void log_softmax(const On& on, input<T> x, view<T> y, const softmax_params& params = {}) {
  run(on, detail::describe_softmax<detail::softmax_op::log_forward>("log_softmax", on, x, x, y,
                                                                    params));
}

/// Gradient of log-softmax, from its output: dx = scale * (dy - exp(y) * sum(dy)) along
/// `params.axis`. dy, y and dx have one shape. dx may be dy or y.
template <backend On, dtype T>
void log_softmax_backward(const On& on, input<T> dy, input<T> y, view<T> dx,
                          const softmax_params& params = {}) {
  run(on, detail::describe_softmax<detail::softmax_op::log_backward>("log_softmax_backward", on, dy,
                                                                     y, dx, params));
}

}  // namespace gradkern
