// The kernels of a `host_evaluator` that takes several matrices at a time, one on each lane.
#pragma once

#include <algorithm>

#include "gradkern/cpu/spd/dense/kernels.hpp"
#include "gradkern/cpu/spd/lanes/eigensolver.hpp"
#include "gradkern/cpu/spd/lanes/product.hpp"
#include "gradkern/cpu/spd/lanes/transpose.hpp"
#include "gradkern/spd/linalg/cholesky.hpp"

namespace gradkern::detail::spd {

template <class Pack>
class lane_kernels {
 public:
  using real = Pack;
  using mask = typename real::mask;

  static index_t memory_size(index_t n, const team* /*helpers*/) {
    return std::max(
        {lane_eigensolver<Pack>::memory_size(n), lane_product<Pack>::memory_size(n),
         ceil_div(dense_kernels<typename real::arch>::memory_size(n, nullptr), lanes_of<real>)});
  }

  lane_kernels(real* memory, index_t /*n*/, const team* /*helpers*/) : memory_(memory) {}

  void multiply(const matrix<real>& c, const matrix<real>& a, const matrix<real>& b,
                triangle part) const {
    lane_product<Pack>::multiply(c, a, b, part, memory_);
  }

  static mask cholesky(const matrix<real>& x) { return spd::cholesky(x); }

  static void invert_transposed(const matrix<real>& w, const matrix<real>& l) {
    spd::invert_transposed(w, l);
  }

  mask eigh(const matrix<real>& x, const mask& finite, const matrix<real>& values,
            const matrix<real>& vectors, bool with_vectors) const {
    return lane_eigensolver<Pack>::solve(x, finite, values, vectors, with_vectors, memory_);
  }

  bool graded_eigh(const matrix<double>& x, const matrix<double>& values,
                   const matrix<double>& vectors) const {
    return dense_kernels<typename real::arch>(reinterpret_cast<double*>(memory_), x.rows, nullptr)
        .graded_eigh(x, values, vectors);
  }

 private:
  real* memory_;
};

}  // namespace gradkern::detail::spd
