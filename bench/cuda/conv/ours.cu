// gradkern's side. This is the only file that a change to a kernel recompiles.
#include "cuda/support/ours.cuh"

#include "cuda/conv/job.hpp"
#include "gradkern/cuda/conv.cuh"

namespace bench::gpu {
namespace {

template <class T>
call call_of(const conv_job& job) {
  const conv_call<T> run{job.geometry.transposed, job.which,     job.x.as<T>(),
                         job.w.as<T>(),           job.y.as<T>(), job.geometry.params()};
  return [run, keep = job](const gk::cuda& on) { run(on); };
}

}  // namespace

void enter_ours(const conv_job& job, const check& error, std::vector<contender>& contenders) {
  const call run = job.type == dtype::bf16 ? call_of<gk::bfloat16>(job) : call_of<float>(job);
  enter_calls(run, job.order, error, contenders, job.tf32);
}

}  // namespace bench::gpu
