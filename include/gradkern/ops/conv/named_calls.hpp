// The common layers under their usual names. Each checks its rank, and is otherwise the call of
// calls.hpp.
#pragma once

#include <algorithm>

#include "gradkern/ops/conv/problem.hpp"

namespace gradkern {
namespace detail {

/// `params` with one group for each channel of x.
inline conv_params depthwise_params(const char* operation, const char* name, const shape& x,
                                    conv_params params) {
  expect_spatial_rank(operation, name, x, 2);
  check_groups(operation, params.groups);
  if (params.groups != 1 && params.groups != x[1]) {
    refuse(operation, "groups is ", params.groups, ", but ", name, " ", x, " makes it ", x[1]);
  }
  params.groups = std::max<index_t>(x[1], 1);
  return params;
}

}  // namespace detail

// Declares `name`, with and without a bias, and `name`_backward_input, _backward_weight and
// _backward_bias. Only a macro can stamp out overloaded functions. Function objects would not be
// found by argument-dependent lookup, and would collide with a program's own `conv2d`.
#define GRADKERN_NAMED_LAYER(name, kind, rank)                                                 \
  template <backend On, dtype T>                                                               \
  void name(const On& on, input<T> x, input<T> w, optional_input<T> bias, view<T> y,           \
            const conv_params& params = {}) {                                                  \
    detail::conv_forward_pass({#name, kind, rank}, on, x, w, bias, y, params);                 \
  }                                                                                            \
  template <backend On, dtype T>                                                               \
  void name(const On& on, input<T> x, input<T> w, view<T> y, const conv_params& params = {}) { \
    detail::conv_forward_pass({#name, kind, rank}, on, x, w, std::nullopt, y, params);         \
  }                                                                                            \
  template <backend On, dtype T>                                                               \
  void name##_backward_input(const On& on, input<T> dy, input<T> w, view<T> dx,                \
                             const conv_params& params = {}) {                                 \
    detail::conv_input_pass({#name "_backward_input", kind, rank}, on, dy, w, dx, params);     \
  }                                                                                            \
  template <backend On, dtype T>                                                               \
  void name##_backward_weight(const On& on, input<T> dy, input<T> x, view<T> dw,               \
                              const conv_params& params = {}) {                                \
    detail::conv_weight_pass({#name "_backward_weight", kind, rank}, on, dy, x, dw, params);   \
  }                                                                                            \
  template <backend On, dtype T>                                                               \
  void name##_backward_bias(const On& on, input<T> dy, view<T> dbias,                          \
                            const conv_params& params = {}) {                                  \
    detail::conv_bias_pass({#name "_backward_bias", kind, rank}, on, dy, dbias, params);       \
  }

/// `conv` and its gradients, for an x of [N, Cin, W], [N, Cin, H, W] or [N, Cin, D, H, W].
GRADKERN_NAMED_LAYER(conv1d, detail::layer_kind::plain, 1)
GRADKERN_NAMED_LAYER(conv2d, detail::layer_kind::plain, 2)
GRADKERN_NAMED_LAYER(conv3d, detail::layer_kind::plain, 3)

/// `conv_transpose` and its gradients, for the same three shapes of x.
GRADKERN_NAMED_LAYER(conv_transpose1d, detail::layer_kind::transposed, 1)
GRADKERN_NAMED_LAYER(conv_transpose2d, detail::layer_kind::transposed, 2)
GRADKERN_NAMED_LAYER(conv_transpose3d, detail::layer_kind::transposed, 3)

#undef GRADKERN_NAMED_LAYER

/// `conv` on x of [N, C, H, W] with C groups. w is [C * multiplier, 1, kernel...].
template <backend On, dtype T>
void depthwise_conv2d(const On& on, input<T> x, input<T> w, optional_input<T> bias, view<T> y,
                      const conv_params& params = {}) {
  detail::conv_forward_pass({"depthwise_conv2d", detail::layer_kind::plain, 2}, on, x, w, bias, y,
                            detail::depthwise_params("depthwise_conv2d", "x", x.sizes(), params));
}

template <backend On, dtype T>
void depthwise_conv2d(const On& on, input<T> x, input<T> w, view<T> y,
                      const conv_params& params = {}) {
  depthwise_conv2d(on, x, w, std::nullopt, y, params);
}

template <backend On, dtype T>
void depthwise_conv2d_backward_input(const On& on, input<T> dy, input<T> w, view<T> dx,
                                     const conv_params& params = {}) {
  detail::conv_input_pass(
      {"depthwise_conv2d_backward_input", detail::layer_kind::plain, 2}, on, dy, w, dx,
      detail::depthwise_params("depthwise_conv2d_backward_input", "dx", dx.sizes(), params));
}

template <backend On, dtype T>
void depthwise_conv2d_backward_weight(const On& on, input<T> dy, input<T> x, view<T> dw,
                                      const conv_params& params = {}) {
  detail::conv_weight_pass(
      {"depthwise_conv2d_backward_weight", detail::layer_kind::plain, 2}, on, dy, x, dw,
      detail::depthwise_params("depthwise_conv2d_backward_weight", "x", x.sizes(), params));
}

template <backend On, dtype T>
void depthwise_conv2d_backward_bias(const On& on, input<T> dy, view<T> dbias,
                                    const conv_params& params = {}) {
  detail::conv_bias_pass({"depthwise_conv2d_backward_bias", detail::layer_kind::plain, 2}, on, dy,
                         dbias, params);
}

}  // namespace gradkern
