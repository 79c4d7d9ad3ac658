// The GPU's entry points for convolution.
#pragma once

#include <vector>

#include "gradkern/cuda/conv/bias.cuh"
#include "gradkern/cuda/conv/depthwise/run.cuh"
#include "gradkern/cuda/conv/mma/run.cuh"
#include "gradkern/ops/conv/trial.hpp"

namespace gradkern::detail {
namespace gpu {

/// A layer of small groups keeps its full accuracy even where its own kernels decline it.
template <class Problem>
void run_layer(cuda on, const Problem& p, index_t source_channels, index_t target_channels) {
  if (try_depthwise(on, p)) return;
  on.tf32 = on.tf32 && !depthwise::has_small_groups(p.groups, source_channels, target_channels);
  mma::run_dense(on, p);
}

}  // namespace gpu

template <class T>
void run(const cuda& on, const conv_data_problem<T>& p) {
  gpu::run_layer(on, p, p.source_channels(), p.target_channels());
}

template <class T>
void run(const cuda& on, const conv_weight_problem<T>& p) {
  gpu::run_layer(on, p, p.x_channels(), p.y_channels());
}

template <class T>
void run(const cuda& on, const conv_bias_problem<T>& p) {
  gpu::run_bias(on, p);
}

template <class Problem>
void run(const cuda& on, const tiling_trial<Problem>& trial) {
  gpu::mma::with_pass(on.tf32, trial.problem, [&]<class Engine>(const Engine& engine) {
    std::vector<typename Engine::tiling_type> all;
    Engine::tiling_type::for_each(engine.outline(), [&](const auto& next) { all.push_back(next); });
    engine.run(on, all[trial.number % all.size()]);
  });
}

}  // namespace gradkern::detail
