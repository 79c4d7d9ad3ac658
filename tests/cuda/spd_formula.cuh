// Runs a formula on `test::gpu`. Two files instantiate this, so that they compile side by side.
#pragma once

#include "cuda/spd_mirror.hpp"
#include "gradkern/cuda/spd.cuh"

namespace test {

using internal::batch_problem;

template <class Formula>
void run(const gpu& /*on*/, const batch_problem& problem, Formula formula) {
  batch_problem p = problem;
  spd_mirror copies(p.operation, p.batch, p.params.status);
  copies.add(p);
  copies.run([&] { internal::run(gk::cuda{}, p, formula); });
}

}  // namespace test
