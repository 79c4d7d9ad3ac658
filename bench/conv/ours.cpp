// gradkern's side. This is the only file that a change to a kernel recompiles.
#include <memory>

#include "conv/layer.hpp"
#include "gradkern/conv.hpp"
#include "support/ours.hpp"

namespace bench {
namespace {

gk::conv_params params_of(const layer& geometry, const std::string& algorithm = "automatic") {
  gk::conv_params params{.stride = geometry.stride,
                         .padding = geometry.padding,
                         .dilation = geometry.dilation,
                         .groups = geometry.groups};
  if (algorithm == "direct") params.algorithm = gk::conv_algorithm::direct;
  if (algorithm == "winograd") params.algorithm = gk::conv_algorithm::winograd;
  return params;
}

/// A job in one layout.
struct arguments {
  arguments(const conv_job& job, gk::layout order, const std::string& algorithm)
      : transposed(job.geometry.transposed),
        which(job.which),
        x(job.x[order]),
        w(job.w[order]),
        y(job.y[order]),
        params(params_of(job.geometry, algorithm)) {}

  bool transposed;
  pass which;
  gk::view<float> x, w, y;
  gk::conv_params params;
};

template <class On>
void one_shot(const On& on, const arguments& a) {
  if (a.transposed) {
    if (a.which == pass::forward) gk::conv_transpose(on, a.x, a.w, a.y, a.params);
    if (a.which == pass::dx) gk::conv_transpose_backward_input(on, a.y, a.w, a.x, a.params);
    if (a.which == pass::dw) gk::conv_transpose_backward_weight(on, a.y, a.x, a.w, a.params);
  } else {
    if (a.which == pass::forward) gk::conv(on, a.x, a.w, a.y, a.params);
    if (a.which == pass::dx) gk::conv_backward_input(on, a.y, a.w, a.x, a.params);
    if (a.which == pass::dw) gk::conv_backward_weight(on, a.y, a.x, a.w, a.params);
  }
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
  if (a.which == pass::dw) return {algorithm, [a](const gk::cpu& cpu) { one_shot(cpu, a); }};
  const auto plan = std::make_shared<gk::conv_plan<float>>(plan_of(on, a));
  const gk::view<float> from = a.which == pass::forward ? a.x : a.y;
  const gk::view<float> to = a.which == pass::forward ? a.y : a.x;
  return {plan->algorithm() == gk::conv_algorithm::winograd ? "winograd" : "direct",
          [=](const gk::cpu& cpu) { (*plan)(cpu, from, to); }};
}

}  // namespace

gk::shape output_shape(const layer& geometry) {
  return geometry.transposed ? gk::conv_transpose_shape(geometry.x, geometry.w, params_of(geometry))
                             : gk::conv_shape(geometry.x, geometry.w, params_of(geometry));
}

operand reference_result(const conv_job& job) {
  one_shot(gk::reference{}, arguments(job, gk::channels_first, "automatic"));
  operand expected = job.output();
  expected.mirror();
  return expected;
}

void enter_ours(const conv_job& job, const operand& expected, const options& given,
                std::vector<contender>& contenders) {
  const gk::cpu on{.threads = given.threads};
  for (const gk::layout order : layouts) {
    const arguments a(job, order, given.algorithm);
    const check error = writes(job.output()[order], expected[order]);
    const auto [method, planned] = prepare(on, a, given.algorithm);
    const call unplanned = [a](const gk::cpu& cpu) { one_shot(cpu, a); };
    enter_calls({order, method, planned, unplanned, error}, given, contenders);
  }
}

}  // namespace bench
