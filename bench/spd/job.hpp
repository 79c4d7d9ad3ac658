// A row of spd.csv, and the sides that compute it.
#pragma once

#include <vector>

#include "support/contender.hpp"
#include "support/options.hpp"

namespace bench {

/// `logm` is forward and then backward, on one decomposition.
enum class spd_pass { eigh, logm, karcher_mean };

struct spd_job {
  /// Each matrix of x is A Aᵀ, for a standard normal A of n by 2n + 4.
  spd_job(index_t batch, index_t n, spd_pass pass);

  spd_pass which;
  gk::tensor<double> x, dy;
  gk::tensor<double> values, vectors, y, dx, mean;
};

void enter_ours(const spd_job& job, const check& error, const options& given,
                std::vector<contender>& contenders);

/// An OpenMP loop over Eigen's `SelfAdjointEigenSolver`, for `eigh` or `logm`. With `fixed_size`,
/// the matrices must be 3 by 3, and Eigen knows that when it compiles.
task eigen_loop(const spd_job& job, bool fixed_size);

/// The worse of |U diag(λ) Uᵀ - X| / |X| and |Uᵀ U - I|, over the batch.
double decomposition_error(const spd_job& job);

/// The norm of the mean of logm(M^-½ Xᵢ M^-½), which vanishes at the Karcher mean M.
double mean_residual(const spd_job& job);

}  // namespace bench
