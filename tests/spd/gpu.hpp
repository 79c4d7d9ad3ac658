// The SPD problems on `test::gpu`, whose kernels are compiled in tests/cuda.
//
// `gk::cuda` tells of a bad matrix only through `status`. Where a call has none, `test::gpu` lends
// it one and throws what that holds, so that the same tests serve every back end.
#pragma once

#include "gradkern/ops/spd/covariance_problem.hpp"
#include "gradkern/ops/spd/mean_problem.hpp"
#include "support/gpu.hpp"

namespace test {

template <class Formula>
void run(const gpu& on, const gradkern::detail::spd::batch_problem& problem, Formula formula);

gradkern::mean_result run(const gpu& on, const gradkern::detail::spd::mean_problem& problem);
void run(const gpu& on, const gradkern::detail::spd::mean_gradient_problem& problem);

template <class T>
void run_covariance(const gpu& on, const gradkern::detail::spd::covariance_problem<T>& problem);

}  // namespace test
