// The ways to run a pass on the CPU.

#include <algorithm>

#include "samples.hpp"
#include "support/catch.hpp"

namespace test {
namespace {

using gk::detail::engine_choice;
using gk::detail::engine_kind;
using gk::detail::native_arch;

constexpr std::array<engine_choice, 7> engines{{{engine_kind::direct},
                                                {engine_kind::width_lanes},
                                                {engine_kind::input_channel_lanes},
                                                {engine_kind::depthwise_channels},
                                                {engine_kind::depthwise_width},
                                                {engine_kind::winograd, {1, 2, 2}},
                                                {engine_kind::winograd, {4, 4, 4}}}};

bool reaches(const layer& l, pass which, const engine_choice& engine) {
  const std::vector<method> methods = methods_for(l, which);
  return std::any_of(methods.begin(), methods.end(), [&](const method& how) {
    return how.engine && how.engine->kind == engine.kind && how.engine->tile == engine.tile;
  });
}

/// The CPU back end with its choice of engine overruled.
struct forced {
  using is_backend = void;
  gk::cpu on;
  gk::detail::engine_choice engine;
  gk::workspace workspace = on.workspace;  // where a call's checks look for it

  template <class Problem>
  friend void run(const forced& self, const Problem& problem) {
    if (!gk::detail::admits<native_arch>(problem, self.engine)) return run(self.on, problem);
    gk::detail::run_with<native_arch>(self.on, problem, self.engine);
  }
};

}  // namespace

bool admits(const layer& l, pass which, const method& how) {
  namespace detail = gk::detail;
  const auto outline = [&](const gk::shape& sizes, pass writer) {
    const bool last = (which == writer ? how.output : how.inputs) == arrangement::channels_last;
    return gk::view<float>(nullptr, sizes, last ? gk::channels_last : gk::channels_first);
  };
  const auto x = outline(l.x, pass::backward_input);
  const auto w = outline(l.w, pass::backward_weight);
  const auto y = outline(l.y, pass::forward);
  const detail::conv_call kind{
      "admits", l.transposed ? detail::layer_kind::transposed : detail::layer_kind::plain};
  const gk::conv_params params = params_of(l, which);
  const auto ask = [&](const auto& problem) {
    return detail::admits<native_arch>(problem, how.engine.value());
  };
  if (which == pass::forward) return ask(describe_forward(kind, x, w, y, params));
  if (which == pass::backward_input) return ask(describe_backward_input(kind, y, w, x, params));
  return ask(describe_backward_weight(kind, y, x, w, params));
}

template <class T>
gk::conv_plan<T> plan_pass(const layer& l, pass which, const operands<T>& on) {
  const gk::cpu alone{.threads = 1};
  const gk::conv_params params = params_of(l, which);
  if (which == pass::forward) {
    return l.transposed ? gk::plan_conv_transpose(alone, on.x, on.w, on.y, params)
                        : gk::plan_conv(alone, on.x, on.w, on.y, params);
  }
  return l.transposed ? gk::plan_conv_transpose_backward_input(alone, on.y, on.w, on.x, params)
                      : gk::plan_conv_backward_input(alone, on.y, on.w, on.x, params);
}

template <class T>
void run_pass(const layer& l, pass which, const operands<T>& on, const method& how) {
  const gk::cpu cpu{how.threads, how.workspace, how.executor};
  if (how.backend == method::reference) {
    call(gk::reference{}, l, which, on);
  } else if (how.engine) {
    call(forced{cpu, *how.engine}, l, which, on);
  } else if (how.backend == method::tested || which == pass::backward_weight) {
    call(cpu, l, which, on);
  } else if (which == pass::forward) {
    plan_pass(l, which, on)(cpu, on.x, on.bias, on.y);
  } else {
    plan_pass(l, which, on)(cpu, on.y, on.x);
  }
}

template gk::conv_plan<float> plan_pass(const layer&, pass, const operands<float>&);
template gk::conv_plan<double> plan_pass(const layer&, pass, const operands<double>&);
template void run_pass(const layer&, pass, const operands<float>&, const method&);
template void run_pass(const layer&, pass, const operands<double>&, const method&);
template void run_pass(const layer&, pass, const operands<gk::bfloat16>&, const method&);
template void run_pass(const layer&, pass, const operands<gk::float16>&, const method&);

std::vector<method> methods_for(const layer& l, pass which) {
  std::vector<method> methods;
  for (const arrangement order : {arrangement::channels_first, arrangement::channels_last}) {
    method how{.bias = true, .inputs = order, .output = order};
    methods.push_back(how);
    for (const engine_choice& engine : engines) {
      how.engine = engine;
      if (admits(l, which, how)) methods.push_back(how);
    }
  }
  return methods;
}

TEST_CASE("the small and the large layers each reach every engine in every pass") {
  for (const std::vector<layer>& layers : {small_layers(), large_layers()}) {
    for (const engine_choice& engine : engines) {
      for (const pass which : passes) {
        // The dot engine has no weight gradient of its own.
        if (engine.kind == engine_kind::input_channel_lanes && which == pass::backward_weight)
          continue;
        CAPTURE(engine.kind, which);
        CHECK(std::any_of(layers.begin(), layers.end(),
                          [&](const layer& l) { return reaches(l, which, engine); }));
      }
    }
  }
}

}  // namespace test

GRADKERN_TEST_KERNELS(template, float);
GRADKERN_TEST_KERNELS(template, double);
GRADKERN_TEST_KERNELS(template, gk::bfloat16);
GRADKERN_TEST_KERNELS(template, gk::float16);
