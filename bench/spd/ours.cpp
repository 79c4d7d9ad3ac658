// gradkern's side. This is the only file that a change to a kernel recompiles.
#include "support/ours.hpp"

#include "gradkern/spd.hpp"
#include "spd/job.hpp"

namespace bench {

void enter_ours(const spd_job& job, const check& error, const options& given,
                std::vector<contender>& contenders) {
  const call run = [&job](const gk::cpu& on) {
    if (job.which == spd_pass::karcher_mean) {
      gk::karcher_mean(on, job.x, job.mean);
      return;
    }
    gk::eigh(on, job.x, job.values, job.vectors);
    if (job.which == spd_pass::eigh) return;
    gk::logm(on, gk::spectrum{job.values, job.vectors}, job.y);
    gk::logm_backward(on, job.dy, gk::spectrum{job.values, job.vectors}, job.dx);
  };
  enter_calls({gk::channels_first, "call", run, run, error}, given, contenders);
}

}  // namespace bench
