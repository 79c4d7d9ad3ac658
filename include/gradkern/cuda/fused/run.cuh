// The GPU's entry points for fused convolution. The engine that a plain pass would get says which
// steps it takes, and runs them.
#pragma once

#include "gradkern/cuda/conv/depthwise/fusion.cuh"
#include "gradkern/cuda/conv/plan.cuh"
#include "gradkern/ops/fused/problem.hpp"
#include "gradkern/ops/fused/steps.hpp"

namespace gradkern::detail {

inline void run(const cuda& on, const scratch_problem& p) {
  gpu::enqueue(p.operation, on, p.layout, p.body);
}

template <class T>
step_set run(const cuda& on, const fusion_query<fused_data_problem<T>>& query) {
  const fused_data_problem<T>& p = query.problem;
  const gpu::conv_engine engine = gpu::choose(on, p.conv).engine;
  if (engine == gpu::conv_engine::wgmma) return gpu::wgmma::takes(p);
  if (engine == gpu::conv_engine::mma) return gpu::mma::data_fusion<T>::takes(p);
  return gpu::depthwise::takes(on, p);
}

template <class T>
void run(const cuda& on, const fused_data_problem<T>& given) {
  const auto* plan = static_cast<const gpu::device_packed_pass<T>*>(given.plan);
  fused_data_problem<T> p = given;
  if (plan != nullptr) p.conv.weights = plan->plain_weights(p.conv);
  const gpu::conv_choice choice = gpu::choose(on, p.conv);
  if (choice.engine == gpu::conv_engine::depthwise) return gpu::depthwise::run(on, p);
  if (plan != nullptr && plan->run_packed(on, choice, p)) return;
  if (choice.engine == gpu::conv_engine::wgmma) return gpu::wgmma::run(on, p);
  gpu::mma::run(on, p, choice.tf32);
}

/// Only the wgmma engine takes a weight gradient's prologue.
template <class T>
step_set run(const cuda& on, const fusion_query<fused_weight_problem<T>>& query) {
  const bool on_wgmma = gpu::choose(on, query.problem.conv).engine == gpu::conv_engine::wgmma;
  return on_wgmma ? gpu::wgmma::takes(query.problem) : step_set{};
}

template <class T>
void run(const cuda& on, const fused_weight_problem<T>& p) {
  gpu::wgmma::run(on, p);
}

template <class Fused>
std::optional<step_set> run(const cuda& on, const wgmma_trial<Fused>& trial) {
  return gpu::wgmma::run_trial(on, trial);
}

}  // namespace gradkern::detail
