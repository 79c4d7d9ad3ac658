// The CPU's entry points for fused convolution.
//
//     choose.hpp                  which steps to take, and which to leave to passes of their own
//     driver.hpp                  the order of an engine's tasks and the steps: start here
//     prologue.hpp, epilogue.hpp  the steps themselves
//     sheet_grid.hpp, terms.hpp   what their kernels take
//     totals.hpp                  from each task's sums to the call's
#pragma once

#include "gradkern/cpu/fused/choose.hpp"
#include "gradkern/cpu/fused/driver.hpp"

namespace gradkern::detail {

inline void run(const cpu& on, const scratch_problem& p) {
  with_scratch(p.operation, on, p.layout, p.body);
}

template <class Problem>
step_set run(const cpu& /*on*/, const fusion_query<Problem>& query) {
  return fused::steps_to_take<native_arch>(query.problem);
}

template <class T>
void run(const cpu& on, const fused_data_problem<T>& p) {
  const auto* plan = static_cast<const cpu_packed_pass<T, native_arch>*>(p.plan);
  fused::fused_driver<T, native_arch>(on, p).run(fused::engine_for<native_arch>(p),
                                                 plan != nullptr ? plan->weights() : nullptr);
}

template <class T>
void run(const cpu& on, const fused_weight_problem<T>& p) {
  fused::with_prologue<native_arch>(on, p, [&](const cpu& inner, const prologue_hook<T>* prologue) {
    run(inner, p.conv, prologue);
  });
}

template <class T>
bool run(const cpu& on, const engine_trial<fused_data_problem<T>>& trial) {
  const auto& [p, engine] = trial;
  if (!fused::can_run<T, native_arch>(p, engine)) return false;
  fused::fused_driver<T, native_arch>(on, p).run(engine, nullptr);
  return true;
}

template <class T>
bool run(const cpu& on, const engine_trial<fused_weight_problem<T>>& trial) {
  if (!fused::can_run<T, native_arch>(trial.problem, trial.engine)) return false;
  fused::with_prologue<
      native_arch>(on, trial.problem, [&](const cpu& inner, const prologue_hook<T>* prologue) {
    run(inner, engine_trial<conv_weight_problem<T>>{trial.problem.conv, trial.engine}, prologue);
  });
  return true;
}

}  // namespace gradkern::detail
