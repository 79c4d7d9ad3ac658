// gradkern's side. This is the only file that a change to a kernel recompiles.
#include <memory>

#include "conv/layer.hpp"
#include "gradkern/conv.hpp"
#include "support/ours.hpp"

namespace bench {
namespace {

using arguments = conv_call<float>;

arguments arguments_of(const conv_job& job, gk::layout order, const std::string& algorithm) {
  gk::conv_params params = job.geometry.params();
  if (algorithm == "direct") params.algorithm = gk::conv_algorithm::direct;
  if (algorithm == "winograd") params.algorithm = gk::conv_algorithm::winograd;
  return {job.geometry.transposed, job.which, job.x[order], job.w[order], job.y[order], params};
}

gk::conv_plan<float> plan_of(const gk::cpu& on, const arguments& a) {
  if (a.which == pass::forward) {
    return a.transposed ? gk::plan_conv_transpose(on, a.x, a.w, a.y, a.params)
                        : gk::plan_conv(on, a.x, a.w, a.y, a.params);
  }
  return a.transposed ? gk::plan_conv_transpose_backward_input(on, a.y, a.w, a.x, a.params)
                      : gk::plan_conv_backward_input(on, a.y, a.w, a.x, a.params);
}

/// The name of the algorithm, and a call with its weights packed. Weight gradients have no plan.
std::pair<std::string, call> prepare(const gk::cpu& on, const arguments& a,
                                     const std::string& algorithm) {
  if (a.which == pass::dw) return {algorithm, a};
  const auto plan = std::make_shared<gk::conv_plan<float>>(plan_of(on, a));
  const gk::view<float> from = a.which == pass::forward ? a.x : a.y;
  const gk::view<float> to = a.which == pass::forward ? a.y : a.x;
  return {plan->algorithm() == gk::conv_algorithm::winograd ? "winograd" : "direct",
          [=](const gk::cpu& cpu) { (*plan)(cpu, from, to); }};
}

}  // namespace

operand reference_result(const conv_job& job) {
  arguments_of(job, gk::channels_first, "automatic")(gk::reference{});
  operand expected = job.output();
  expected.mirror();
  return expected;
}

footprint our_footprint(const conv_job& job, const options& given) {
  const gk::cpu on{.threads = given.threads};
  const arguments a = arguments_of(job, gk::channels_last, given.algorithm);
  const std::size_t before = heap_bytes();
  const call planned = prepare(on, a, given.algorithm).second;
  return {heap_bytes() - before, gk::workspace_size(on, planned), planned};
}

void enter_ours(const conv_job& job, const operand& expected, const options& given,
                std::vector<contender>& contenders) {
  const gk::cpu on{.threads = given.threads};
  for (const gk::layout order : layouts) {
    const arguments a = arguments_of(job, order, given.algorithm);
    const check error = writes(job.output()[order], expected[order]);
    const auto [method, planned] = prepare(on, a, given.algorithm);
    enter_calls({order, method, planned, a, error}, given, contenders);
  }
}

}  // namespace bench
