// Runs a norm and its gradient on placed copies of given values.
#pragma once

#include <array>
#include <stdexcept>

#include "gradkern/norm.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

#ifdef GRADKERN_TEST_CUDA
#include "cuda/norm_mirror.hpp"
#endif

namespace test {

using values = gk::tensor<double>;
using enum gk::norm_kind;

inline constexpr std::array kinds{instance, group, batch, layer, rms};
inline constexpr std::array<gk::activation, 9> all_activations{
    gk::activation{},     gk::relu,     gk::clamp_range{-0.5, 1.5},
    gk::leaky_relu(0.25), gk::silu,     gk::gelu,
    gk::gelu_tanh,        gk::elu(0.5), gk::hardswish};

template <class T, class On>
void forward(gk::norm_kind kind, const On& on, gk::input<T> x, const gk::norm_terms<T>& terms,
             gk::view<T> y, gk::view<double> moments, const gk::norm_params& params) {
  if (!params.training) {
    return kind == batch ? gk::batch_norm(on, x, terms, y, params)
                         : gk::instance_norm(on, x, terms, y, params);
  }
  switch (kind) {
    case instance:
      return gk::instance_norm(on, x, terms, y, moments, params);
    case group:
      return gk::group_norm(on, x, terms, y, moments, params);
    case batch:
      return gk::batch_norm(on, x, terms, y, moments, params);
    case layer:
      return gk::layer_norm(on, x, terms, y, moments, params);
    case rms:
      return gk::rms_norm(on, x, terms, y, moments, params);
  }
}

template <class T, class On>
void backward(gk::norm_kind kind, const On& on, gk::input<T> dy, gk::input<T> x,
              const gk::norm_terms<T>& terms, gk::view<const double> moments, gk::view<T> dx,
              const gk::norm_gradients<T>& wanted, const gk::norm_params& params) {
  switch (kind) {
    case instance:
      return gk::instance_norm_backward(on, dy, x, terms, moments, dx, wanted, params);
    case group:
      return gk::group_norm_backward(on, dy, x, terms, moments, dx, wanted, params);
    case batch:
      return gk::batch_norm_backward(on, dy, x, terms, moments, dx, wanted, params);
    case layer:
      return gk::layer_norm_backward(on, dy, x, terms, moments, dx, wanted, params);
    case rms:
      return gk::rms_norm_backward(on, dy, x, terms, moments, dx, wanted, params);
  }
}

/// Everything that the two passes write. What a case leaves out keeps its first value.
struct results {
  values y, moments, running_mean, running_variance, dx, dscale, dshift, dresidual;
};

/// One norm with its inputs, which every dtype holds exactly.
struct norm_case {
  norm_case(gk::norm_kind which, const gk::shape& sizes, generator& random,
            const gk::norm_params& given = {})
      : kind(which),
        params(given),
        x(coarse(sizes, random)),
        residual(coarse(sizes, random)),
        dy(coarse(sizes, random)),
        scale(coarse({sizes[1]}, random)),
        shift(coarse({sizes[1]}, random)),
        running_mean(coarse({sizes[1]}, random)),
        running_variance(filled({sizes[1]}, 1.5)) {}

  static values coarse(const gk::shape& sizes, generator& random) {
    values all(sizes);
    for (double& value : all) value = static_cast<double>(pick(random, -160, 200)) / 64;
    return all;
  }

  /// With the tensors in `T`, and what has a value for each channel in `P`.
  template <class T, class P = T, class On>
  results run(const On& on) const {
    const values unwritten = filled(x.sizes(), 9);
    const placed<T> own_x(x, inputs);
    const placed<T> own_residual(residual, inputs);
    const placed<T> own_dy(dy, gradient);
    const placed<T> y(unwritten, outputs);
    const placed<T> dx(unwritten, outputs);
    const placed<T> dresidual(unwritten, outputs);
    const placed<double> moments(
        filled(gk::moments_shape(kind, x.sizes(), params.groups), 9),
        outputs == arrangement::scattered ? outputs : arrangement::channels_first);
    const placed<P> own_scale(scale, inputs);
    const placed<P> own_shift(shift, inputs);
    const placed<P> mean(running_mean, outputs);
    const placed<P> variance(running_variance, outputs);
    const placed<P> dscale(filled(scale.sizes(), 9), outputs);
    const placed<P> dshift(filled(scale.sizes(), 9), outputs);

    gk::norm_terms<T> terms;
    gk::norm_gradients<T> wanted;
    if (has_scale) terms.scale = own_scale, wanted.scale = dscale;
    if (has_shift) terms.shift = own_shift, wanted.shift = dshift;
    if (has_residual) terms.residual = own_residual, wanted.residual = dresidual;
    if (has_running) terms.running_mean = mean, terms.running_variance = variance;
    forward<T>(kind, on, own_x, terms, y, moments, params);
    backward<T>(kind, on, own_dy, own_x, terms, moments, dx, wanted, params);
    if (!(y.surroundings_intact() && dx.surroundings_intact() && dresidual.surroundings_intact() &&
          moments.surroundings_intact() && mean.surroundings_intact() &&
          dscale.surroundings_intact())) {
      throw std::logic_error("a call wrote outside its tensors");
    }
    return {values_of(y),  values_of(moments), values_of(mean),   values_of(variance),
            values_of(dx), values_of(dscale),  values_of(dshift), values_of(dresidual)};
  }

  results exact() const { return run<double>(gk::reference{}); }

  /// Zeroes dy where rounding could put the activation's argument on the other side of a kink.
  void avoid_kinks() {
    norm_case linear = *this;
    linear.params.activation = {};
    const values z = linear.exact().y;
    for (index_t i = 0; i < z.size(); ++i) {
      for (const double kink : {-3.0, -0.5, 0.0, 1.5, 3.0}) {
        if (std::abs(z.data()[i] - kink) < 1e-4) dy.data()[i] = 0;
      }
    }
  }

  gk::norm_kind kind;
  gk::norm_params params;
  values x, residual, dy, scale, shift, running_mean, running_variance;
  bool has_scale = true, has_shift = true, has_residual = false, has_running = false;
  arrangement inputs = arrangement::channels_first, gradient = inputs, outputs = inputs;

  norm_case& in(arrangement how) {
    inputs = gradient = outputs = how;
    return *this;
  }
};

}  // namespace test
