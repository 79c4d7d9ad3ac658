// The ways to run a pass on the CPU.
#pragma once

#include <stdexcept>

#include "conv/layer.hpp"

namespace test {

/// The CPU back end with its choice of engine overruled. It runs that engine or nothing.
struct forced {
  using is_backend = void;
  gk::cpu on;
  gk::detail::engine_choice engine;
  bool* admitted;
  gk::workspace workspace = on.workspace;  // where a call's checks look for it

  template <class Problem>
  friend void run(const forced& self, const Problem& problem) {
    *self.admitted = run(self.on, gk::detail::engine_trial<Problem>{problem, self.engine});
  }
};

/// Whether `how.engine` admits a pass in dtype `T`.
template <class T = float>
bool admits(const layer& l, pass which, const method& how) {
  const operands<T> outlines{{nullptr, l.x}, {nullptr, l.w}, {nullptr, l.y}};
  bool admitted = false;
  gk::workspace_size(gk::cpu{}, [&](const gk::cpu& dry) {
    call(forced{dry, how.engine.value(), &admitted}, l, which, outlines);
  });
  return admitted;
}

/// Plans the forward or the backward-input pass.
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

/// Runs one pass on `on`, whatever the arrangements and the bias of `how` say.
template <class T>
void run_pass(const layer& l, pass which, const operands<T>& on, const method& how) {
  const gk::cpu cpu{how.threads, how.workspace, how.executor};
  if (how.backend == method::reference) {
    call(gk::reference{}, l, which, on);
  } else if (how.engine) {
    bool admitted = false;
    call(forced{cpu, *how.engine, &admitted}, l, which, on);
    if (!admitted) throw std::logic_error("the forced engine does not admit " + describe(l));
  } else if (how.backend == method::tested || which == pass::backward_weight) {
    call(cpu, l, which, on);
  } else if (which == pass::forward) {
    plan_pass(l, which, on)(cpu, on.x, on.bias, on.y);
  } else {
    plan_pass(l, which, on)(cpu, on.y, on.x);
  }
}

}  // namespace test
