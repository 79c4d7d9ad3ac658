// The norm and the activation of a prologue or a slope, in the form that this engine's kernels
// take.
#pragma once

#include "gradkern/cuda/conv/fused_steps.cuh"

namespace gradkern::detail::gpu::wgmma {

/// A norm's `affine_terms` for each sample and channel. A small kernel works them out first, since
/// the main ones have no registers to spare for that.
struct terms_table {
  /// Channels past the last get zeros.
  __device__ __forceinline__ norms::affine_terms<float> at(int sample, int channel) const {
    const packet<float> found =
        channel < channels ? terms[index_t{sample} * channels + channel] : packet<float>{};
    return {found[0], found[1], found[2]};
  }

  packet<float>* terms = nullptr;
  int channels = 0;
};

template <class T>
__global__ void fill_terms(const __grid_constant__ norms::norm_inputs<T> norm, divisor group,
                           terms_table table, index_t count) {
  for (index_t i = grid_index(); i < count; i += grid_size()) {
    const index_t channel = i % table.channels;
    const auto [center, gain, offset] = norms::channel_affine(
        norm, norms::set_of(norm, i / table.channels, group.quotient(channel)), channel);
    table.terms[i] = {{center, gain, offset, 0}};
  }
}

template <class T>
struct tabled_prologue {
  /// Applies it to one element, as the repair of a weight gradient does.
  __device__ T operator()(T x, index_t sample, index_t channel) const {
    float z[1]{terms.at(static_cast<int>(sample), static_cast<int>(channel)).of(widen(x))};
    function.apply(z);
    return narrow<T>(z[0]);
  }

  terms_table terms;
  norms::device_activation<T> function;
};

/// The scratch memory and the launch of a `terms_table` for `x`, if it is `wanted`.
template <class T>
class terms_pass {
 public:
  terms_pass(bool wanted, const volume<const T>& x, scratch_layout& layout)
      : channels_(static_cast<int>(x.sizes[1])),
        count_(wanted ? x.sizes[0] * x.sizes[1] : 0),
        terms_(layout.reserve<packet<float>>(count_)) {}

  tabled_prologue<T> launch(const queue& q, const prologue_step<T>& step) const {
    const terms_table table{q(terms_), channels_};
    q.launch(fill_terms<T>, strided_launch(count_), step.norm, divisor(step.norm.group), table,
             count_);
    return {table, step.activation};
  }

 private:
  int channels_;
  index_t count_;
  slot<packet<float>> terms_;
};

/// Whether a patch of several samples would need several sets of terms.
template <class T>
bool varies_by_sample(const prologue_step<T>& step) {
  return step.norm.source != norms::moments_from::nowhere && step.norm.moments.sample_stride != 0;
}

/// The activations that are cheap enough to hide behind the products, in a prologue or a slope.
inline bool is_light(const activation& function) {
  using enum activation_kind;
  return function.kind == identity || function.kind == clamp || function.kind == leaky_relu ||
         function.kind == silu;
}

template <class Formula>
inline constexpr bool is_light_formula = false;
template <class Math, class N>
inline constexpr bool is_light_formula<activations::identity<Math, N>> = true;
template <class Math, class N>
inline constexpr bool is_light_formula<activations::clamp<Math, N>> = true;
template <class Math, class N>
inline constexpr bool is_light_formula<activations::leaky_relu<Math, N>> = true;
template <class Math, class N>
inline constexpr bool is_light_formula<activations::silu<Math, N>> = true;

/// Calls `body(formula)` for an activation that `is_light`, and compiles it for no other.
template <class T, class Body>
__device__ __forceinline__ void visit_light(const norms::device_activation<T>& function,
                                            const Body& body) {
  function.visit([&]<class Formula>(const Formula& formula) {
    if constexpr (is_light_formula<Formula>) body(formula);
  });
}

}  // namespace gradkern::detail::gpu::wgmma
