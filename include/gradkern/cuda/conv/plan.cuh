// Convolutions on a GPU whose weights are packed once, for many calls.
#pragma once

#include <memory>

#include "gradkern/cuda/conv/run.cuh"
#include "gradkern/ops/conv/planned.hpp"

namespace gradkern {
namespace detail::gpu {

/// `to` is dense and channels-first.
template <class T>
__global__ void copy_weights(const __grid_constant__ strided<const T> from, T* to, index_t count) {
  for (index_t i = grid_index(); i < count; i += grid_size()) {
    index_t offset = 0;
    index_t rest = i;
    for (int axis = 4; axis >= 0; --axis) {
      offset += rest % from.sizes[axis] * from.strides[axis];
      rest /= from.sizes[axis];
    }
    to[i] = from.data[offset];
  }
}

struct device_delete {
  void operator()(void* memory) const { cudaFree(memory); }
};

}  // namespace detail::gpu

/// `conv_plan` for the GPU. It keeps its weights in the current device's memory, packed for the
/// `tf32` that it was made with. Making and destroying one synchronise. Its calls and `set_weights`
/// only enqueue.
template <dtype T>
class cuda_conv_plan {
 public:
  /// For `plan_conv` and its siblings only.
  cuda_conv_plan(const cuda& on, const detail::planned_pass<T>& pass, input<T> w)
      : pass_(pass), tf32_(on.tf32) {
    const detail::conv_data_problem<T>& problem = pass.problem();
    detail::scratch_layout layout;
    plain_ = layout.reserve<T>(std::max<index_t>(w.size(), 1));
    with_engine(problem, [&](const auto& engine) {
      outline_ = engine.outline();
      packed_ = layout.reserve<detail::gpu::weight_piece>(engine.packed_pieces(tiling_of(engine)));
    });
    void* memory = nullptr;
    detail::gpu::check(problem.operation, "cudaMalloc",
                       cudaMalloc(&memory, static_cast<std::size_t>(layout.bytes())));
    memory_.reset(memory);
    set_weights(on, w);
    detail::gpu::check(problem.operation, "cudaStreamSynchronize",
                       cudaStreamSynchronize(on.stream));
  }

  conv_algorithm algorithm() const { return conv_algorithm::direct; }

  /// Packs new weights of the same sizes, as after a step of training.
  void set_weights(const cuda& on, input<T> w) {
    pass_.set_weights(on, w, memory_ != nullptr, [&](const detail::conv_data_problem<T>& problem) {
      detail::gpu::enqueue(problem.operation, on, {}, [&](const detail::gpu::queue& q) {
        q.launch(detail::gpu::copy_weights<T>, detail::gpu::strided_launch(w.size()),
                 problem.weights, own(plain_), w.size());
        with_engine(problem,
                    [&](const auto& engine) { engine.pack(q, tiling_of(engine), own(packed_)); });
      });
    });
  }

  /// Runs on tensors of the planned sizes. Any strides work, and the planned ones are fastest.
  void operator()(const cuda& on, input<T> source, optional_input<T> bias, view<T> target) const {
    auto problem = pass_.with(on, source, bias, target, memory_ != nullptr);
    problem.weights = detail::lift(view<const T>(own(plain_), problem.weights.sizes));
    if (has_small_groups(problem) || (std::is_same_v<T, float> && on.tf32 != tf32_)) {
      return run(on, problem);
    }
    with_engine(problem,
                [&](const auto& engine) { engine.run(on, tiling_of(engine), own(packed_)); });
  }

  void operator()(const cuda& on, input<T> source, view<T> target) const {
    (*this)(on, source, std::nullopt, target);
  }

 private:
  static bool has_small_groups(const detail::conv_data_problem<T>& p) {
    return detail::gpu::depthwise::has_small_groups(p.groups, p.source_channels(),
                                                    p.target_channels());
  }

  /// Only the dense kernels pack their weights.
  template <class Use>
  void with_engine(const detail::conv_data_problem<T>& problem, const Use& use) const {
    if (!has_small_groups(problem)) detail::gpu::with_dense_engine(tf32_, problem, use);
  }

  template <class Engine>
  auto tiling_of(const Engine& /*engine*/) const {
    return detail::gpu::best_tiling<typename Engine::tiling>(outline_);
  }

  template <class U>
  U* own(detail::slot<U> place) const {
    return detail::scratch(memory_.get())(place);
  }

  detail::planned_pass<T> pass_;
  bool tf32_;
  detail::gpu::dense_outline outline_;
  detail::slot<T> plain_;  // for the other kernels, and for sums that are not finite
  detail::slot<detail::gpu::weight_piece> packed_;
  std::unique_ptr<void, detail::gpu::device_delete> memory_;
};

// As on the CPU, only the elements of w are read.

template <dtype T>
cuda_conv_plan<T> plan_conv(const cuda& on, input<T> x, input<T> w, view<T> y,
                            const conv_params& params = {}) {
  return {on, detail::planned_pass<T>::forward(detail::layer_kind::plain, x, w, y, params), w};
}

template <dtype T>
cuda_conv_plan<T> plan_conv_backward_input(const cuda& on, input<T> dy, input<T> w, view<T> dx,
                                           const conv_params& params = {}) {
  return {on, detail::planned_pass<T>::backward(detail::layer_kind::plain, dy, w, dx, params), w};
}

template <dtype T>
cuda_conv_plan<T> plan_conv_transpose(const cuda& on, input<T> x, input<T> w, view<T> y,
                                      const conv_params& params = {}) {
  return {on, detail::planned_pass<T>::forward(detail::layer_kind::transposed, x, w, y, params), w};
}

template <dtype T>
cuda_conv_plan<T> plan_conv_transpose_backward_input(const cuda& on, input<T> dy, input<T> w,
                                                     view<T> dx, const conv_params& params = {}) {
  return {on, detail::planned_pass<T>::backward(detail::layer_kind::transposed, dy, w, dx, params),
          w};
}

}  // namespace gradkern
