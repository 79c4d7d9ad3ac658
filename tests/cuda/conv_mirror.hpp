// Convolution on device copies of host tensors.
#pragma once

#include <random>

#include "gradkern/cuda/conv.cuh"
#include "gradkern/ops/conv/trial.hpp"
#include "support/mirrored.hpp"

namespace test {

namespace detail = gradkern::detail;

template <class T>
void add_tensors(mirror& copies, detail::conv_data_problem<T>& p) {
  copies.add(p.source);
  copies.add(p.weights);
  copies.add(p.target);
  copies.add(p.bias, p.target.sizes[1], p.bias_stride);
}

template <class T>
void add_tensors(mirror& copies, detail::conv_weight_problem<T>& p) {
  copies.add(p.x);
  copies.add(p.dy);
  copies.add(p.dw);
}

template <class T>
void add_tensors(mirror& copies, detail::conv_bias_problem<T>& p) {
  copies.add(p.dy);
  copies.add(p.dbias, p.dy.sizes[1], p.stride);
}

/// Runs the mma engine, with the candidate tiling that `seed` draws.
struct any_tiling {
  using is_backend = void;

  unsigned seed = 0;
  bool tf32 = false;
};

template <class Problem>
void run(const any_tiling& on, const Problem& problem) {
  const auto number = static_cast<unsigned>(std::mt19937(on.seed)());
  mirrored(problem, [&](const Problem& p) {
    run(gradkern::cuda{.tf32 = on.tf32}, detail::tiling_trial<Problem>{p, number});
  });
}

/// The host tensors and parameters of a forward or a backward-input pass.
template <class T>
struct plan_request {
  bool transposed, forward;
  gradkern::view<const T> source, w;
  gradkern::optional_input<T> bias;
  gradkern::view<T> target;
  gradkern::conv_params params;
  bool tf32;
};

/// Plans the pass on other weights, sets the right ones, and runs after those are freed.
template <class T>
void run_planned(const plan_request<T>& r) {
  namespace gk = gradkern;
  const gk::cuda on{.tf32 = r.tf32};
  const auto plan = [&](gk::view<const T> w) {
    if (r.forward) {
      return r.transposed ? gk::plan_conv_transpose(on, r.source, w, r.target, r.params)
                          : gk::plan_conv(on, r.source, w, r.target, r.params);
    }
    return r.transposed
               ? gk::plan_conv_transpose_backward_input(on, r.source, w, r.target, r.params)
               : gk::plan_conv_backward_input(on, r.source, w, r.target, r.params);
  };
  const std::size_t bytes = static_cast<std::size_t>(r.w.size()) * sizeof(T);
  const auto others = device_bytes(bytes);
  cudaMemset(others.get(), 0xff, bytes);
  auto ready = plan({reinterpret_cast<const T*>(others.get()), r.w.sizes()});

  mirror weights;
  const T* w = r.w.data();
  weights.add(w, r.w.sizes(), r.w.strides());
  weights.run([&] { ready.set_weights(on, {w, r.w.sizes(), r.w.strides()}); });

  mirror copies;
  const T* source = r.source.data();
  const T* bias = r.bias ? r.bias->data() : nullptr;
  T* target = r.target.data();
  copies.add(source, r.source.sizes(), r.source.strides());
  copies.add(target, r.target.sizes(), r.target.strides());
  if (r.bias) copies.add(bias, r.bias->sizes(), r.bias->strides());
  copies.run([&] {
    gk::optional_input<T> given;
    if (r.bias) given.emplace(bias, r.bias->sizes(), r.bias->strides());
    ready(on, {source, r.source.sizes(), r.source.strides()}, given,
          {target, r.target.sizes(), r.target.strides()});
  });
}

}  // namespace test
