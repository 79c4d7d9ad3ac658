// The GPU's entry points for fused convolution.
#pragma once

#include "gradkern/cuda/queue.cuh"
#include "gradkern/ops/fused/steps.hpp"

namespace gradkern::detail {

inline void run(const cuda& on, const scratch_problem& p) {
  gpu::enqueue(p.operation, on, p.layout, p.body);
}

}  // namespace gradkern::detail
