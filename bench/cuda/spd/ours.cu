// gradkern's side. This is the only file that a change to a kernel recompiles.
#include "cuda/support/ours.cuh"

#include "cuda/spd/job.hpp"
#include "gradkern/cuda/spd.cuh"

namespace bench::gpu {

void enter_ours(const spd_job& job, const check& error, std::vector<contender>& contenders) {
  const call run = [job](const gk::cuda& on) {
    const gk::view<double> x = job.x.as<double>();
    const gk::view<double> matrices = job.matrices.as<double>();
    if (job.which == spd_pass::eigh) return gk::eigh(on, x, job.values.as<double>(), matrices);
    if (job.which == spd_pass::logm) return gk::logm(on, x, matrices);
    gk::karcher_mean(on, x, gk::view(job.mean.as<double>().data(), {x.size(1), x.size(2)}));
  };
  enter_calls(run, gk::channels_first, error, contenders);
}

}  // namespace bench::gpu
