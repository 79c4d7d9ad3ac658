// The passes that the public calls share with fused convolution: check, describe, run.
#pragma once

#include "gradkern/ops/norm/checks.hpp"

namespace gradkern::detail::norms {

template <class T, class On>
void moments_pass(const char* operation, const On& on, const input<T>& x,
                  const view<double>& moments) {
  const shared_moments shared(operation, x.sizes(), moments.sizes());
  run(on, describe_forward<T>({operation, shared.kind}, on, x, {}, {}, moments, {},
                              {.groups = shared.groups}));
}

/// Of `params` it reads `eps` and `activation`.
template <class T, class On>
void normalize_pass(const char* operation, const On& on, const input<T>& x,
                    const norm_terms<T>& terms, const view<const double>& moments, const view<T>& y,
                    const norm_params& params) {
  const shared_moments shared(operation, x.sizes(), moments.sizes());
  run(on, describe_forward<T>(
              {operation, shared.kind}, on, x, terms, y, {}, moments,
              {.groups = shared.groups, .eps = params.eps, .activation = params.activation}));
}

template <class T, class On>
void activation_pass(const char* operation, const On& on, const input<T>& x,
                     const optional_input<T>& residual, const view<T>& y,
                     const activation& function) {
  run(on, describe_activation<forward_problem<T>, T>(operation, on, {}, x, residual, y, function));
}

template <class T, class On>
void slope_pass(const char* operation, const On& on, const input<T>& dy, const input<T>& x,
                const optional_input<T>& residual, const view<T>& dx, const activation& function) {
  run(on,
      describe_activation<backward_problem<T>, T>(operation, on, dy, x, residual, dx, function));
}

}  // namespace gradkern::detail::norms
