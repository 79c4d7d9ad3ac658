// Convolution and transposed convolution with 1, 2 or 3 spatial axes, on any back end.
#pragma once

#include "gradkern/ops/conv/problem.hpp"

namespace gradkern {

/// y = clamp(x * w + bias), where output `o` and tap `t` read x at
/// `o * stride + t * dilation - padding`, and zero outside it.
/// x is [N, Cin, spatial...], w is [Cout, Cin / groups, kernel...], bias is [Cout], and y is
/// `conv_shape(x.sizes(), w.sizes(), params)`.
template <backend On, dtype T>
void conv(const On& on, input<T> x, input<T> w, optional_input<T> bias, view<T> y,
          const conv_params& params = {}) {
  detail::conv_forward_pass({"conv"}, on, x, w, bias, y, params);
}

template <backend On, dtype T>
void conv(const On& on, input<T> x, input<T> w, view<T> y, const conv_params& params = {}) {
  conv(on, x, w, std::nullopt, y, params);
}

/// Gradient of `conv` for x. dx has the shape of x, and cells that no window reads get zero.
template <backend On, dtype T>
void conv_backward_input(const On& on, input<T> dy, input<T> w, view<T> dx,
                         const conv_params& params = {}) {
  detail::conv_input_pass({"conv_backward_input"}, on, dy, w, dx, params);
}

/// Gradient of `conv` for w, summed over the batch. dw has the shape of w.
template <backend On, dtype T>
void conv_backward_weight(const On& on, input<T> dy, input<T> x, view<T> dw,
                          const conv_params& params = {}) {
  detail::conv_weight_pass({"conv_backward_weight"}, on, dy, x, dw, params);
}

/// Gradient of `conv` for the bias: dy summed over all but its channels. dbias is [Cout].
template <backend On, dtype T>
void conv_backward_bias(const On& on, input<T> dy, view<T> dbias, const conv_params& params = {}) {
  detail::conv_bias_pass({"conv_backward_bias"}, on, dy, dbias, params);
}

/// The transpose of `conv`: input `i` and tap `t` add to y at `i * stride + t * dilation -
/// padding`. x is [N, Cin, spatial...], w is [Cin, Cout / groups, kernel...], and bias is [Cout].
/// The size of y states the output padding: see `conv_transpose_shape`.
template <backend On, dtype T>
void conv_transpose(const On& on, input<T> x, input<T> w, optional_input<T> bias, view<T> y,
                    const conv_params& params = {}) {
  detail::conv_forward_pass({"conv_transpose", detail::layer_kind::transposed}, on, x, w, bias, y,
                            params);
}

template <backend On, dtype T>
void conv_transpose(const On& on, input<T> x, input<T> w, view<T> y,
                    const conv_params& params = {}) {
  conv_transpose(on, x, w, std::nullopt, y, params);
}

/// Gradient of `conv_transpose` for x. dx has the shape of x.
template <backend On, dtype T>
void conv_transpose_backward_input(const On& on, input<T> dy, input<T> w, view<T> dx,
                                   const conv_params& params = {}) {
  detail::conv_input_pass({"conv_transpose_backward_input", detail::layer_kind::transposed}, on, dy,
                          w, dx, params);
}

/// Gradient of `conv_transpose` for w, summed over the batch. dw has the shape of w.
template <backend On, dtype T>
void conv_transpose_backward_weight(const On& on, input<T> dy, input<T> x, view<T> dw,
                                    const conv_params& params = {}) {
  detail::conv_weight_pass({"conv_transpose_backward_weight", detail::layer_kind::transposed}, on,
                           dy, x, dw, params);
}

/// Gradient of `conv_transpose` for the bias. It equals `conv_backward_bias`.
template <backend On, dtype T>
void conv_transpose_backward_bias(const On& on, input<T> dy, view<T> dbias,
                                  const conv_params& params = {}) {
  detail::conv_bias_pass({"conv_transpose_backward_bias", detail::layer_kind::transposed}, on, dy,
                         dbias, params);
}

}  // namespace gradkern
