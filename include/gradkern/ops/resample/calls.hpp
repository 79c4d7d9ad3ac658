// Average pooling, resampling and their gradients, over 1, 2 or 3 spatial axes.
#pragma once

#include "gradkern/core/dtype.hpp"
#include "gradkern/ops/resample/problem.hpp"

namespace gradkern {

/// The sizes of y, for an x of these sizes.
inline shape avg_pool_shape(const shape& x, const avg_pool_params& params) {
  constexpr const char* operation = "avg_pool_shape";
  const detail::window window = detail::avg_pool_window(operation, "x", x, params);
  return detail::windowed_shape(operation, "x", x, window, params.ceil_mode);
}

/// The mean of each window of x, which is [N, C, spatial...]. y has `avg_pool_shape`.
/// A window with no input cell gives 0.
template <backend On, dtype T>
void avg_pool(const On& on, input<T> x, view<T> y, const avg_pool_params& params = {}) {
  run(on, detail::describe_resample("avg_pool", on, x, y, params));
}

/// Gradient of average pooling: each dy is spread over its window. dx has the shape of x, and the
/// cells that no window reads get zero.
template <backend On, dtype T>
void avg_pool_backward(const On& on, input<T> dy, view<T> dx, const avg_pool_params& params = {}) {
  run(on, detail::describe_resample_backward("avg_pool_backward", on, dy, dx, params));
}

/// Average pooling to the size of y. Along an axis, output o is the mean of the inputs from
/// floor(o * in / out) to before ceil((o + 1) * in / out). A size of 1 is global pooling.
template <backend On, dtype T>
void adaptive_avg_pool(const On& on, input<T> x, view<T> y) {
  run(on, detail::describe_resample("adaptive_avg_pool", on, x, y, detail::adaptive_windows{}));
}

/// Gradient of `adaptive_avg_pool`. dy has the shape of y, and dx that of x.
template <backend On, dtype T>
void adaptive_avg_pool_backward(const On& on, input<T> dy, view<T> dx) {
  run(on, detail::describe_resample_backward("adaptive_avg_pool_backward", on, dy, dx,
                                             detail::adaptive_windows{}));
}

/// The sizes of x, with each spatial one multiplied by its factor and rounded down.
inline shape resample_shape(const shape& x, const scale_factors& scale) {
  return detail::scaled_shape("resample_shape", "x", x, scale);
}

/// Resamples x, which is [N, C, spatial...], up or down to the size of y. It does not antialias.
template <backend On, dtype T>
void resample(const On& on, input<T> x, view<T> y, const resample_params& params = {}) {
  run(on, detail::describe_resample("resample", on, x, y, params));
}

/// Gradient of `resample`. dy has the shape of y, and dx that of x.
template <backend On, dtype T>
void resample_backward(const On& on, input<T> dy, view<T> dx, const resample_params& params = {}) {
  run(on, detail::describe_resample_backward("resample_backward", on, dy, dx, params));
}

}  // namespace gradkern
