// The CPU's entry points for fused convolution.
#pragma once

#include "gradkern/cpu/scratch.hpp"
#include "gradkern/ops/fused/steps.hpp"

namespace gradkern::detail {

inline void run(const cpu& on, const scratch_problem& p) {
  with_scratch(p.operation, on, p.layout, p.body);
}

}  // namespace gradkern::detail
