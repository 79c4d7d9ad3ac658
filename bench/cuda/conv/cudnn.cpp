#include "cuda/conv/cudnn.hpp"

namespace bench::gpu {
namespace {

/// A transposed layer is the plain one from its y to its x, with forward and dx exchanged.
template <class Job>
Job untransposed(Job job) {
  if (!job.geometry.transposed) return job;
  job.geometry.transposed = false;
  std::swap(job.geometry.x, job.geometry.y);
  if constexpr (std::is_same_v<Job, conv_job>) std::swap(job.x, job.y);
  if (job.which != pass::dw) job.which = job.which == pass::dx ? pass::forward : pass::dx;
  return job;
}

}  // namespace

planned_methods plan_cudnn(const conv_problem& problem, int engines) {
  return
      [planned = plan_engines(untransposed(problem), engines, 2 * engines)](const conv_job& job) {
        const conv_job plain = untransposed(job);
        std::vector<method> all = planned(plain);
        for (const method& next : legacy_methods(plain)) all.push_back(next);
        return all;
      };
}

array cudnn_result(const conv_job& job, dtype type) {
  conv_job exact = untransposed(job);
  exact.type = type;
  exact.tf32 = false;
  for (array* tensor : {&exact.x, &exact.w, &exact.y})
    *tensor = converted(*tensor, type, job.order);
  const std::vector<method> first = plan_engines(exact, 1, 1)(exact);
  if (first.empty()) throw std::runtime_error("cuDNN has no engine to check against");
  exact.output().poison();
  first[0].run();
  ok(cudaStreamSynchronize(stream()));
  return exact.output();
}

void* cudnn_workspace() {
  static const std::shared_ptr<void> memory = allocate(cudnn_workspace_bytes);
  return memory.get();
}

}  // namespace bench::gpu
