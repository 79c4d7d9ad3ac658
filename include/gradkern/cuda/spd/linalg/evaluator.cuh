// What formulas compute with on a GPU: the model of spd/linalg/evaluator.hpp for a thread group.
#pragma once

#include "gradkern/cuda/spd/linalg/eigensolver.cuh"
#include "gradkern/cuda/spd/linalg/product.cuh"
#include "gradkern/spd/linalg/evaluator.hpp"

namespace gradkern::detail::spd::device {

/// Works in the current `shared_arena`. Each thread of a group has its own copy of the evaluator,
/// and all the copies stay equal.
class group_evaluator {
 public:
  using real = device::real;
  using positions = index_t;

  __device__ group_evaluator() : used_(solver_memory().used) {}

  __device__ group_matrix temporary(index_t rows, index_t cols) {
    const group_matrix shape{nullptr, static_cast<int>(rows), static_cast<int>(cols)};
    return {shared_arena::current().take(used_, shape.size()), shape.rows, shape.cols};
  }
  __device__ arena_usage mark() const { return used_; }
  __device__ void release(arena_usage mark) { used_ = mark; }

  __device__ static void multiply(const group_matrix& c, const group_matrix& a,
                                  const group_matrix& b, triangle part) {
    device::multiply(c, a, b, part);
  }

  __device__ void decompose(const group_matrix& x, const group_matrix& values,
                            const group_matrix& vectors) {
    require(solve({x.data, values.data, vectors.data, x.rows}), spd_status::decomposition_failed);
  }
  __device__ void eigenvalues(const group_matrix& x, const group_matrix& values) {
    decompose(x, values, {});
  }

  __device__ static bool has_shifted_cholesky(const group_matrix& x, double shift) {
    return device::has_shifted_cholesky(x, shift);
  }

  __device__ void require(bool holds, spd_status otherwise) {
    if (!holds && cause_ == spd_status::ok) cause_ = otherwise;
  }

  /// The first failure since the last call.
  __device__ spd_status take_cause() {
    const spd_status first = cause_;
    cause_ = spd_status::ok;
    return first;
  }

 private:
  arena_usage used_;
  spd_status cause_ = spd_status::ok;
};

}  // namespace gradkern::detail::spd::device
