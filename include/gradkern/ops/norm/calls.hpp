// The norms, the activations and their gradients, on any back end.
#pragma once

#include <type_traits>

#include "gradkern/ops/norm/passes.hpp"

namespace gradkern {

/// The shape of a norm's moments, which are f64. The last axis holds a mean and a variance.
///
///     instance   [N, C, 2]            group        [N, groups, 2]
///     batch      [1, C, 2]            layer, rms   [N, spatial..., 2]
inline shape moments_shape(norm_kind kind, const shape& x, index_t groups = 1) {
  return detail::norms::moments_shape_of({"moments_shape", kind}, x, groups);
}

// Declares `name`, with and without its moments, and `name`_backward.
//
// The forward call gives y = activation((x - mean) / sqrt(variance + eps) * scale + shift +
// residual). x is [N, C, spatial...], and y may be x or the residual. It writes the `moments` that
// it measures, if it is given a place for them.
//
// The backward call takes those moments, which may be `{}` if `params.training` is false. It writes
// dx and the `gradients` that are given. dx, or the residual's gradient, may be dy.
#define GRADKERN_NORM(name, kind)                                                                  \
  template <backend On, dtype T>                                                                   \
  void name(const On& on, input<T> x, const std::type_identity_t<norm_terms<T>>& terms, view<T> y, \
            view<double> moments, const norm_params& params = {}) {                                \
    run(on,                                                                                        \
        detail::norms::describe_forward<T>({#name, kind}, on, x, terms, y, moments, {}, params));  \
  }                                                                                                \
  template <backend On, dtype T>                                                                   \
  void name(const On& on, input<T> x, const std::type_identity_t<norm_terms<T>>& terms, view<T> y, \
            const norm_params& params = {}) {                                                      \
    run(on, detail::norms::describe_forward<T>({#name, kind}, on, x, terms, y, {}, {}, params));   \
  }                                                                                                \
  template <backend On, dtype T>                                                                   \
  void name##_backward(const On& on, input<T> dy, input<T> x,                                      \
                       const std::type_identity_t<norm_terms<T>>& terms,                           \
                       optional_view<const double> moments, view<T> dx,                            \
                       const std::type_identity_t<norm_gradients<T>>& gradients = {},              \
                       const norm_params& params = {}) {                                           \
    run(on, detail::norms::describe_backward<T>({#name "_backward", kind}, on, dy, x, terms,       \
                                                moments, dx, gradients, params));                  \
  }

/// Each channel of each sample has its own moments.
GRADKERN_NORM(instance_norm, norm_kind::instance)
/// Each of a sample's `params.groups` groups of channels has its own.
GRADKERN_NORM(group_norm, norm_kind::group)
/// Each channel has its own, over the whole batch.
GRADKERN_NORM(batch_norm, norm_kind::batch)
/// Each position of each sample has its own, over the channels.
GRADKERN_NORM(layer_norm, norm_kind::layer)
/// The same with no centring: the mean is 0, and the variance is the mean square.
GRADKERN_NORM(rms_norm, norm_kind::rms)

#undef GRADKERN_NORM

/// The first half of instance, group or batch norm. The shape of `moments` says which.
template <backend On, class T>
requires dtype<std::remove_const_t<T>>
void measure_moments(const On& on, const view<T>& x, view<double> moments) {
  detail::norms::moments_pass<std::remove_const_t<T>>("measure_moments", on, x, moments);
}

/// The second half, from `moments` that were measured before. Of `params` it reads `eps` and
/// `activation`. Its gradient is that of the whole norm.
template <backend On, dtype T>
void normalize(const On& on, input<T> x, const std::type_identity_t<norm_terms<T>>& terms,
               view<const double> moments, view<T> y, const norm_params& params = {}) {
  constexpr const char* name = "normalize";
  const detail::norms::shared_moments shared(name, x.sizes(), moments.sizes());
  if (params.groups != 1 && params.groups != shared.groups) {
    detail::refuse(name, "groups is ", params.groups, ", but moments is ", moments.sizes());
  }
  if (terms.running_mean || terms.running_variance) {
    detail::refuse(name, "running statistics were given, but it neither reads nor updates them");
  }
  detail::norms::normalize_pass<T>(name, on, x, terms, moments, y, params);
}

/// y = function(x + residual), on tensors of any one shape. y may be x or the residual. With `{}`
/// for the function it is a plain sum.
template <backend On, dtype T>
void activate(const On& on, input<T> x, optional_input<T> residual, view<T> y,
              const activation& function) {
  detail::norms::activation_pass<T>("activate", on, x, residual, y, function);
}

template <backend On, dtype T>
void activate(const On& on, input<T> x, view<T> y, const activation& function) {
  activate(on, x, std::nullopt, y, function);
}

/// Gradient of `activate`, for x and for the residual alike. dx may be any of the inputs.
/// The forward's y serves as well as x + residual for a leaky ReLU of positive slope, and for a
/// clamp whose bounds the dtype holds exactly, such as `relu`.
template <backend On, dtype T>
void activate_backward(const On& on, input<T> dy, input<T> x, optional_input<T> residual,
                       view<T> dx, const activation& function) {
  detail::norms::slope_pass<T>("activate_backward", on, dy, x, residual, dx, function);
}

template <backend On, dtype T>
void activate_backward(const On& on, input<T> dy, input<T> x, view<T> dx,
                       const activation& function) {
  activate_backward(on, dy, x, std::nullopt, dx, function);
}

}  // namespace gradkern
