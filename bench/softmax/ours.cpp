// gradkern's side. This is the only file that a change to a kernel recompiles.
#include "support/ours.hpp"

#include "gradkern/softmax.hpp"
#include "softmax/job.hpp"

namespace bench {

softmax_job::softmax_job(const gk::shape& sizes, bool is_backward)
    : backward(is_backward), x(sizes), y(sizes), dy(sizes), output(sizes), expected(sizes) {
  fill_random(x, 1);
  fill_random(dy, 2);
  for (float& logit : x) logit *= 4;
  gk::softmax(gk::reference{}, x, backward ? y : expected, {.axis = 1});
  if (backward) gk::softmax_backward(gk::reference{}, dy, y, expected, {.axis = 1});
}

void enter_ours(const softmax_job& job, const options& given, std::vector<contender>& contenders) {
  const call run = [&job](const gk::cpu& on) {
    if (job.backward) return gk::softmax_backward(on, job.dy, job.y, job.output, {.axis = 1});
    gk::softmax(on, job.x, job.output, {.axis = 1});
  };
  enter_calls({gk::channels_first, "softmax", run, run, writes(job.output, job.expected)}, given,
              contenders);
}

}  // namespace bench
