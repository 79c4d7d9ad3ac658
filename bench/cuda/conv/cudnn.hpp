// cuDNN's side of convolution.
#pragma once

#include "cuda/conv/job.hpp"
#include "cuda/support/cudnn.hpp"

namespace bench::gpu {

/// Methods that wait only for their tensors.
using planned_methods = std::function<std::vector<method>(const conv_job&)>;

/// All that may be cuDNN's best: the configurations that its graph API recommends, at most
/// `engines` from each of two lists, and every algorithm of its older API. Some take a run of the
/// compiler to plan, so several threads may call this at once.
planned_methods plan_cudnn(const conv_problem& problem, int engines);

/// The job's result from cuDNN's first choice of engine, by plain FMAs in f32 or f64.
array cudnn_result(const conv_job& job, dtype type);

// The two APIs. Neither takes a transposed layer.
planned_methods plan_engines(const conv_problem& problem, int most_of_a_list, int most_in_all);
std::vector<method> legacy_methods(const conv_job& job);

/// Methods share one workspace. One that wants more than this is passed over.
inline constexpr std::size_t cudnn_workspace_bytes = std::size_t{4} << 30;
void* cudnn_workspace();

}  // namespace bench::gpu
