// The CPU's entry points for fused convolution.
#pragma once

#include "gradkern/cpu/scratch.hpp"
#include "gradkern/ops/fused/problem.hpp"
#include "gradkern/ops/fused/steps.hpp"

namespace gradkern::detail {

inline void run(const cpu& on, const scratch_problem& p) {
  with_scratch(p.operation, on, p.layout, p.body);
}

/// No engine takes a step, so each is a pass of its own.
template <class Problem>
step_set run(const cpu& /*on*/, const fusion_query<Problem>& /*query*/) {
  return {};
}

template <class T>
void run(const cpu& /*on*/, const fused_data_problem<T>& p) {
  refuse(p.conv.operation, "the CPU was given steps that it did not take");
}

template <class T>
void run(const cpu& /*on*/, const fused_weight_problem<T>& p) {
  refuse(p.conv.operation, "the CPU was given steps that it did not take");
}

}  // namespace gradkern::detail
