// What formulas compute with on a GPU.
//
// A team's matrices lie in shared memory as far as they fit, and otherwise in scratch memory.
#pragma once

#include <cassert>

#include "gradkern/core/spd/algebra.hpp"
#include "gradkern/cuda/spd/eigensolver.cuh"
#include "gradkern/cuda/spd/product.cuh"

namespace gradkern::detail::spd::device {

/// The memory of each team of a kernel, in numbers.
struct team_room {
  int team_size = 1;
  int side = 0;  ///< the most rows of any matrix
  int shared = 0;
  index_t spilled = 0;
  real* scratch = nullptr;
};

/// Each thread of a team has its own copy, and all copies stay equal.
class team_engine {
 public:
  using real = device::real;
  using positions = index_t;

  struct usage {
    int shared = 0;
    index_t spilled = 0;
  };

  __device__ team_engine(const team& t, const team_room& room)
      : shared_(gpu::dynamic_shared<real>() + t.index_in_block() * room.shared),
        spilled_(room.scratch + t.index() * room.spilled),
        capacity_{room.shared, room.spilled} {
    solver_.vectors = take(solver_memory::vectors_size(room.side));
    solver_.square = take(solver_memory::square_size(room.side));
    solver_.is_shared = used_.spilled == 0;
  }

  __device__ team_matrix temporary(index_t rows, index_t cols) {
    const team_matrix shape{nullptr, static_cast<int>(rows), static_cast<int>(cols)};
    return {take(shape.size()), shape.rows, shape.cols};
  }
  __device__ usage mark() const { return used_; }
  __device__ void release(usage mark) { used_ = mark; }

  __device__ static void multiply(const team_matrix& c, const team_matrix& a, const team_matrix& b,
                                  triangle part) {
    device::multiply(c, a, b, part);
  }

  __device__ void decompose(const team_matrix& x, const team_matrix& values,
                            const team_matrix& vectors) {
    require(solve(solver_, {x, values, vectors}), spd_status::decomposition_failed);
  }
  __device__ void eigenvalues(const team_matrix& x, const team_matrix& values) {
    decompose(x, values, {});
  }

  __device__ bool clears(const team_matrix& x, double shift) const {
    return device::clears(solver_, x, shift);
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
  __device__ real* take(int count) {
    if (count <= capacity_.shared - used_.shared) return shared_ + (used_.shared += count) - count;
#ifndef __CUDACC__
    assert(count <= capacity_.spilled - used_.spilled);  // on a GPU, it would weigh on every kernel
#endif
    return spilled_ + (used_.spilled += count) - count;
  }

  real* shared_;
  real* spilled_;
  usage capacity_;
  usage used_;
  solver_memory solver_{};
  spd_status cause_ = spd_status::ok;
};

}  // namespace gradkern::detail::spd::device
