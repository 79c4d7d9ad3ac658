// Max pooling and its gradient, over 1, 2 or 3 spatial axes.
#pragma once

#include "gradkern/core/dtype.hpp"
#include "gradkern/ops/pool/problem.hpp"

namespace gradkern {

/// The sizes of y and of the indices, for an x of these sizes.
inline shape max_pool_shape(const shape& x, const pool_params& params) {
  constexpr const char* operation = "max_pool_shape";
  const detail::window window = detail::pool_window(operation, "x", x, params);
  return detail::windowed_shape(operation, "x", x, window, params.ceil_mode);
}

/// The maximum of each window of x, which is [N, C, spatial...]. y has `max_pool_shape`.
/// NaN beats every number, and a window with no input cell gives -inf.
template <backend On, dtype T>
void max_pool(const On& on, input<T> x, view<T> y, const pool_params& params = {}) {
  run(on, detail::describe_pool("max_pool", on, x, y, {}, params));
}

/// Also gives each winner's row-major position in its (n, c) volume, or -1 where there is none.
/// The winner is the window's last NaN, or else its first maximum.
template <backend On, dtype T>
void max_pool(const On& on, input<T> x, view<T> y, view<index_t> indices,
              const pool_params& params = {}) {
  run(on, detail::describe_pool("max_pool", on, x, y, indices, params));
}

/// Gradient of max pooling, from its input: each dy is added to its window's winner, and every
/// other cell of dx is zero. dx has the shape of x.
template <backend On, dtype T>
void max_pool_backward(const On& on, input<T> dy, input<T> x, view<T> dx,
                       const pool_params& params = {}) {
  run(on, detail::describe_pool_backward("max_pool_backward", on, dy, x, dx, params));
}

/// The same, from the forward's indices. One that lies outside the volume gives no gradient.
template <backend On, dtype T>
void max_pool_backward(const On& on, input<T> dy, view<const index_t> indices, view<T> dx,
                       const pool_params& params = {}) {
  run(on, detail::describe_pool_backward("max_pool_backward", on, dy, indices, dx, params));
}

/// `max_pool` for [N, C, D, H, W] only.
template <backend On, dtype T>
void maxpool3d(const On& on, input<T> x, view<T> y, const pool_params& params = {}) {
  detail::expect_spatial_rank("maxpool3d", "x", x.sizes(), 3);
  run(on, detail::describe_pool("maxpool3d", on, x, y, {}, params));
}

template <backend On, dtype T>
void maxpool3d(const On& on, input<T> x, view<T> y, view<index_t> indices,
               const pool_params& params = {}) {
  detail::expect_spatial_rank("maxpool3d", "x", x.sizes(), 3);
  run(on, detail::describe_pool("maxpool3d", on, x, y, indices, params));
}

/// `max_pool_backward` for [N, C, D, H, W] only.
template <backend On, dtype T>
void maxpool3d_backward(const On& on, input<T> dy, input<T> x, view<T> dx,
                        const pool_params& params = {}) {
  detail::expect_spatial_rank("maxpool3d_backward", "x", x.sizes(), 3);
  run(on, detail::describe_pool_backward("maxpool3d_backward", on, dy, x, dx, params));
}

template <backend On, dtype T>
void maxpool3d_backward(const On& on, input<T> dy, view<const index_t> indices, view<T> dx,
                        const pool_params& params = {}) {
  detail::expect_spatial_rank("maxpool3d_backward", "dx", dx.sizes(), 3);
  run(on, detail::describe_pool_backward("maxpool3d_backward", on, dy, indices, dx, params));
}

}  // namespace gradkern
