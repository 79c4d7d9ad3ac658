// What a kernel needs to normalise one channel of one sample, and to activate the result.
#pragma once

#include "gradkern/cuda/index.cuh"
#include "gradkern/cuda/math.cuh"
#include "gradkern/ops/norm/formulas.hpp"

namespace gradkern::detail::gpu::norms {

using namespace detail::norms;  // NOLINT(google-build-using-namespace): the family's own names

// The device's way to read and write `channel_values`.

template <class T>
__device__ __forceinline__ accumulator_t<T> read_value(const channel_values<T>& values,
                                                       index_t channel,
                                                       accumulator_t<T> absent = 0) {
  if (values.narrow != nullptr) return gpu::widen(values.narrow[channel * values.stride]);
  return values.wide != nullptr ? values.wide[channel * values.stride] : absent;
}

template <class T>
__device__ __forceinline__ void write_value(const channel_values<T>& values, index_t channel,
                                            double value) {
  const auto rounded = static_cast<accumulator_t<T>>(value);
  if (values.narrow != nullptr) values.narrow[channel * values.stride] = gpu::narrow<T>(rounded);
  if (values.wide != nullptr) values.wide[channel * values.stride] = rounded;
}

template <class T>
__device__ __forceinline__ standardisation<accumulator_t<T>> set_of(const norm_inputs<T>& in,
                                                                    index_t sample, index_t group) {
  return known_set(in, sample, group, [](const channel_values<const T>& values, index_t channel) {
    return read_value(values, channel);
  });
}

template <class T, class S = accumulator_t<T>>
__device__ __forceinline__ affine_terms<S> channel_affine(const norm_inputs<T>& in,
                                                          const standardisation<S>& set,
                                                          index_t channel) {
  return affine_terms_of(set, read_value(in.scale, channel, 1),
                         read_value(in.shift, channel, no_shift<S>));
}

/// An activation of tensors that are stored as `T`. Each call branches once on its kind, and holds
/// the code of every kind for each of its values. So call it from few places, with 8 to 16 values.
template <class T>
class device_activation {
  using S = accumulator_t<T>;

 public:
  device_activation() = default;
  device_activation(const activation& given) : function_(given) {}

  /// Calls `body(formula)`, with a struct of ops/norm/activations.hpp.
  template <class Body>
  __device__ __forceinline__ void visit(const Body& body) const {
    function_.template visit<thread_math<T>>(body);
  }

  /// z becomes activation(z).
  template <int Count>
  __device__ __forceinline__ void apply(S (&z)[Count]) const {
    visit([&](const auto& f) {
#pragma unroll
      for (int i = 0; i < Count; ++i) z[i] = f.value(z[i]);
    });
  }

  /// dy becomes dy * activation'(z).
  template <int Count>
  __device__ __forceinline__ void apply_slope(S (&dy)[Count], const S (&z)[Count]) const {
    visit([&](const auto& f) {
#pragma unroll
      for (int i = 0; i < Count; ++i) dy[i] = f.gradient(dy[i], z[i]);
    });
  }

 private:
  activations::activation_of<S> function_;
};

}  // namespace gradkern::detail::gpu::norms
