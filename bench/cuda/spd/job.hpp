// A batch of SPD matrices on the device, and the sides that work on it.
#pragma once

#include <vector>

#include "cuda/support/array.hpp"

namespace bench::gpu {

enum class spd_pass { eigh, logm, karcher_mean };

/// All f64. `eigh` writes `values` and `matrices`, `logm` only `matrices`, and the mean `mean`.
struct spd_job {
  spd_pass which;
  array x, values, matrices, mean;
};

void enter_ours(const spd_job& job, const check& error, std::vector<contender>& contenders);

enum class solver { syevj, xsyev, syevd };

/// cuSOLVER's `syevjBatched`, `XsyevBatched`, or `syevd` on each matrix in turn. They leave
/// eigenvectors in the rows of `vectors`. They work in place, so the task first copies x there.
task cusolver_eigh(solver which, const array& x, const array& values, const array& vectors);

enum class weight { none, value, log, inverse_root };

/// A diag(f(d)) Bᵀ for each matrix of a batch, by the plainest kernel. For checks.
array product(const gk::view<double>& a, const gk::view<double>& b, weight f = weight::none,
              const double* d = nullptr);

/// `batch` identity matrices.
array identities(index_t batch, index_t n);

}  // namespace bench::gpu
