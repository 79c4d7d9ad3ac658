// The ways to run a convolution on the GPU, beside `test::gpu`.
#pragma once

#include "gradkern/core/view.hpp"
#include "gradkern/ops/conv/params.hpp"
#include "support/gpu.hpp"

namespace test {

/// Runs the dense kernels, with the candidate tiling that `seed` draws.
struct any_tiling {
  using is_backend = void;

  unsigned seed = 0;
  bool tf32 = false;
};

template <class Problem>
void run(const any_tiling& on, const Problem& problem);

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
void run_planned(const plan_request<T>& request);

}  // namespace test
