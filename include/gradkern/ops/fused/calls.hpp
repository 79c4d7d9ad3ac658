// Convolutions with a norm and an activation before them, and a residual, an activation and the
// next norm's moments after them.
#pragma once

#include <type_traits>

#include "gradkern/ops/fused/passes.hpp"

namespace gradkern {
namespace detail::fused {

template <class On, class T>
void one_shot(const conv_call& call, const On& on, const input<T>& x, const input<T>& w,
              const optional_input<T>& bias, const view<T>& y, const conv_fusion<T>& fusion,
              const conv_params& params) {
  auto problem = describe_forward(call, x, w, y, params);
  set_bias(problem, bias);
  forward(on, problem, nullptr, x, w, bias, y, fusion);
}

}  // namespace detail::fused

/// y = epilogue(conv(prologue(x), w) + bias), with the shapes of `conv`.
template <backend On, dtype T>
void fused_conv(const On& on, input<T> x, input<T> w, optional_input<T> bias, view<T> y,
                const std::type_identity_t<conv_fusion<T>>& fusion,
                const conv_params& params = {}) {
  detail::fused::one_shot({"fused_conv"}, on, x, w, bias, y, fusion, params);
}

/// The same around `conv_transpose`.
template <backend On, dtype T>
void fused_conv_transpose(const On& on, input<T> x, input<T> w, optional_input<T> bias, view<T> y,
                          const std::type_identity_t<conv_fusion<T>>& fusion,
                          const conv_params& params = {}) {
  detail::fused::one_shot({"fused_conv_transpose", detail::layer_kind::transposed}, on, x, w, bias,
                          y, fusion, params);
}

/// The same around the forward pass that `plan_conv` or `plan_conv_transpose` planned.
template <backend On, dtype T>
void fused_conv(const On& on, const basic_conv_plan<On, T>& plan, input<T> x,
                optional_input<T> bias, std::type_identity_t<view<T>> y,
                const std::type_identity_t<conv_fusion<T>>& fusion) {
  const auto problem = detail::plan_access::describe_forward("fused_conv", plan, on, x, bias, y);
  detail::fused::forward(on, problem, detail::plan_access::packed(plan), x, {}, bias, y, fusion);
}

/// Writes those gradients of `fused_conv` that are given. dy is the gradient of y, with whatever y
/// owes through its moments already in it, as the next layer's backward call leaves it. y may be
/// `{}` if the epilogue has no activation, or has its preactivation.
template <backend On, class U, dtype T = std::remove_const_t<U>>
void fused_conv_backward(const On& on, const view<U>& dy, input<T> x, input<T> w,
                         optional_input<T> y, const std::type_identity_t<conv_fusion<T>>& fusion,
                         const std::type_identity_t<conv_gradients<T>>& gradients,
                         const conv_params& params = {}) {
  detail::fused::backward({"fused_conv_backward"}, on, dy, x, w, y, fusion, gradients, params);
}

template <backend On, class U, dtype T = std::remove_const_t<U>>
void fused_conv_transpose_backward(const On& on, const view<U>& dy, input<T> x, input<T> w,
                                   optional_input<T> y,
                                   const std::type_identity_t<conv_fusion<T>>& fusion,
                                   const std::type_identity_t<conv_gradients<T>>& gradients,
                                   const conv_params& params = {}) {
  detail::fused::backward({"fused_conv_transpose_backward", detail::layer_kind::transposed}, on, dy,
                          x, w, y, fusion, gradients, params);
}

}  // namespace gradkern
