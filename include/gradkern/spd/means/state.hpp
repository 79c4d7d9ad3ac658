// What a mean's solver is asked, and all that it remembers between two sums but its matrices. Both
// are plain data, so that a GPU can keep them in device memory from one kernel to the next.
#pragma once

#include <cmath>

#include "gradkern/ops/spd/mean_problem.hpp"
#include "gradkern/spd/batching/failure.hpp"
#include "gradkern/spd/means/terms.hpp"

namespace gradkern::detail::spd {

/// What is asked of every mean of a call. Where `dmean` is present, `initial` is the mean, and the
/// answer is the adjoint Z from which each sample's gradient follows alone.
template <class Array>
struct mean_task {
  spd_metric metric;
  basic_argument<Array> initial;
  basic_argument<Array> dmean;
  double tolerance;
  iteration_limit max_iterations;

  /// The columns, of n each, that a solver keeps its matrices in: two iterates, and five more.
  GRADKERN_HOST_DEVICE index_t columns() const {
    return 2 * initial.columns() + 5 * initial.source.rows;
  }
};

inline mean_task<array> task_of(const mean_problem& p) {
  return {p.metric, p.initial, p.dmean, p.params.tolerance, p.params.max_iterations};
}

GRADKERN_HOST_DEVICE inline mean_result worse_of(const mean_result& a, const mean_result& b) {
  return {a.iterations < b.iterations ? b.iterations : a.iterations,
          std::isnan(b.residual) ? b.residual : max(a.residual, b.residual),
          a.converged && b.converged};
}

/// Where a solver stands between two sums.
struct mean_state {
  enum class step { first, newton, gradient };

  GRADKERN_HOST_DEVICE mean_result result(double tolerance) const {
    const bool measured = healthy || own_failure.cause == spd_status::not_converged;
    const double reported = measured ? residual : not_a_number;
    return {iterations, reported, reported <= tolerance};
  }

  GRADKERN_HOST_DEVICE void fail(spd_status cause) {
    own_failure.cause = cause;
    healthy = false;
  }

  term_kind wanted = term_kind::none;
  bool healthy = true;
  failure own_failure;       ///< of the mean itself, which is blamed on every sample
  step trial = step::first;  ///< what led to the candidate
  int current = 0;           ///< which of the two iterates is not the candidate
  int iterations = 0;
  double residual = 0;
  double max_curvature = 0;  ///< the Hessian's eigenvalues lie between 1 and this

  // Conjugate gradients on H[V] = rhs, which stop once the error, rhs - H[V], is within tolerance.
  int cg_steps_left = 0;
  double cg_tolerance = 0;
  double cg_error_squared = 0;  ///< in the preconditioner's norm
  double unit = 1;              ///< what the right-hand side was divided by
};

}  // namespace gradkern::detail::spd
