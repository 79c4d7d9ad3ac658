// The kernels of a `host_evaluator` that takes one matrix at a time, with its rows on the lanes.
#pragma once

#include <cstddef>

#include "gradkern/cpu/spd/dense/cholesky.hpp"
#include "gradkern/cpu/spd/dense/graded.hpp"

namespace gradkern::detail::spd {

template <class Arch>
class dense_kernels {
  using product = dense_product<Arch>;

 public:
  using real = double;

  static index_t memory_size(index_t n, const team* helpers) {
    return panels_size(n, helpers) + bytes_for<graded_eigensolver<Arch>>(n) / index_t{sizeof(real)};
  }

  dense_kernels(real* memory, index_t n, const team* helpers)
      : threads_(memory, product::panel_size(n), helpers),
        solver_memory_(reinterpret_cast<std::byte*>(memory + panels_size(n, helpers))) {}

  void multiply(const matrix<real>& c, const matrix<real>& a, const matrix<real>& b,
                triangle part) const {
    product::multiply(threads_, c, a, b, part);
  }

  bool cholesky(const matrix<real>& x) const { return dense_cholesky<Arch>::factor(threads_, x); }

  void invert_transposed(const matrix<real>& w, const matrix<real>& l) const {
    dense_cholesky<Arch>::invert_transposed(threads_, w, l);
  }

  bool eigh(const matrix<real>& x, bool /*finite*/, const matrix<real>& values,
            const matrix<real>& vectors, bool with_vectors) const {
    arena memory(solver_memory_);
    return dense_eigensolver<Arch>(memory, x.rows)
        .solve(threads_, x, values, vectors, with_vectors);
  }

  bool graded_eigh(const matrix<real>& x, const matrix<real>& values,
                   const matrix<real>& vectors) const {
    arena memory(solver_memory_);
    return graded_eigensolver<Arch>(memory, x.rows).solve(threads_, x, values, vectors);
  }

 private:
  static index_t panels_size(index_t n, const team* helpers) {
    return product::panel_size(n) * (helpers != nullptr ? helpers->size() : 1);
  }

  dense_threads threads_;
  std::byte* solver_memory_;
};

}  // namespace gradkern::detail::spd
