// gradkern's side. This is the only file that a change to a kernel recompiles.
#include "cuda/support/ours.cuh"

#include "cuda/softmax/job.hpp"
#include "gradkern/cuda/softmax.cuh"

namespace bench::gpu {

void enter_ours(const softmax_job& job, const check& error, std::vector<contender>& contenders) {
  const call run = [job](const gk::cuda& on) {
    const gk::view<float> y = job.y.as<float>();
    if (!job.backward) return gk::softmax(on, job.x.as<float>(), y, {.axis = 1});
    gk::softmax_backward(on, job.dy.as<float>(), y, job.dx.as<float>(), {.axis = 1});
  };
  enter_calls(run, gk::channels_first, error, contenders);
}

}  // namespace bench::gpu
