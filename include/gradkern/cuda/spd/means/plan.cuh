// What the kernels of a batch of means read and keep in device memory.
#pragma once

#include "gradkern/cuda/spd/batching/prepare.cuh"
#include "gradkern/cuda/spd/batching/sums.cuh"
#include "gradkern/spd/means/solver.hpp"

namespace gradkern::detail::spd::device {

struct mean_record {
  mean_state state;
  weight_divisor weights;
};

struct mean_plan {
  /// A sum is a matrix followed by two numbers: how many terms failed, and the Hessian's bound.
  enum { failures, max_curvature, numbers };

  __device__ int n() const { return x.source.rows; }

  __device__ mean_solver<group_evaluator, batch_array> solver(group_evaluator& e, mean_state& state,
                                                              index_t which) const {
    return {e, task, state, solvers + which * n() * task.columns(), which, which};
  }

  __device__ newton_sample<real> kept_sample(index_t i) const {
    if (is_flat(task.metric)) return {};
    const int size = n() * n();
    real* first = kept + 3 * i * size;
    return {{first, n(), n()}, {first + size, n(), n()}, {first + size + size, n(), n()}};
  }

  __device__ double weight(index_t i) const { return weights[weights.offsets(i)]; }

  mean_task<batch_array> task;
  batch_argument x;
  batch_argument logarithm;  ///< of x
  batch_array weights;
  batch_array mean;
  status_view status;
  index_t count;  ///< of samples in each mean
  chunked_sums sums;
  mean_record* records;
  real* solvers;
  real* kept;
};

}  // namespace gradkern::detail::spd::device
