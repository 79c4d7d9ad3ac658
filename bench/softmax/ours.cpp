// gradkern's side. This is the only file that a change to a kernel recompiles.
#include "support/ours.hpp"

#include "gradkern/softmax.hpp"
#include "softmax/job.hpp"

namespace bench {
namespace {

template <class T, class From>
gk::tensor<T> converted(const gk::tensor<From>& values) {
  gk::tensor<T> copy(values.sizes());
  std::transform(values.begin(), values.end(), copy.begin(), [](From value) { return T(value); });
  return copy;
}

template <class T>
contender backward_in(const softmax_job& job, const options& given) {
  struct operands {
    gk::tensor<T> dy, y, dx, expected;
  };
  const gk::shape& sizes = job.y.sizes();
  const auto data = std::make_shared<operands>(operands{
      converted<T>(job.dy), converted<T>(job.y), gk::tensor<T>(sizes), gk::tensor<T>(sizes)});
  gk::softmax_backward(gk::reference{}, data->dy, data->y, data->expected, {.axis = 1});
  const task run = [data, on = gk::cpu{.threads = given.threads}] {
    gk::softmax_backward(on, data->dy, data->y, data->dx, {.axis = 1});
  };
  const check error = [data](const task& call) {
    std::fill(data->dx.begin(), data->dx.end(), std::numeric_limits<T>::quiet_NaN());
    call();
    return relative_error(converted<float>(data->dx), converted<float>(data->expected));
  };
  return {side::yardstick, gk::channels_first, gk::dtype_traits<T>::name, run, error};
}

}  // namespace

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
  if (!job.backward) return;
  contenders.push_back(backward_in<gk::bfloat16>(job, given));
  contenders.push_back(backward_in<gk::float16>(job, given));
}

}  // namespace bench
