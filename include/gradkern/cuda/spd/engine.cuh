// What formulas compute with on a GPU.
#pragma once

#include "gradkern/cuda/spd/eigensolver.cuh"
#include "gradkern/cuda/spd/product.cuh"
#include "gradkern/spd/linalg/algebra.hpp"

namespace gradkern::detail::spd::device {

/// Works in the current `team_room`. Each thread of a team has its own copy, and all stay equal.
class team_engine {
 public:
  using real = device::real;
  using positions = index_t;

  __device__ team_engine() : used_(solver_memory().used) {}

  __device__ team_matrix temporary(index_t rows, index_t cols) {
    const team_matrix shape{nullptr, static_cast<int>(rows), static_cast<int>(cols)};
    return {team_room::current().take(used_, shape.size()), shape.rows, shape.cols};
  }
  __device__ usage mark() const { return used_; }
  __device__ void release(usage mark) { used_ = mark; }

  __device__ static void multiply(const team_matrix& c, const team_matrix& a, const team_matrix& b,
                                  triangle part) {
    device::multiply(c, a, b, part);
  }

  __device__ void decompose(const team_matrix& x, const team_matrix& values,
                            const team_matrix& vectors) {
    require(solve({x.data, values.data, vectors.data, x.rows}), spd_status::decomposition_failed);
  }
  __device__ void eigenvalues(const team_matrix& x, const team_matrix& values) {
    decompose(x, values, {});
  }

  __device__ static bool clears(const team_matrix& x, double shift) {
    return device::clears(x, shift);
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
  usage used_;
  spd_status cause_ = spd_status::ok;
};

}  // namespace gradkern::detail::spd::device
