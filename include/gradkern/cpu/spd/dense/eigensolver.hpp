// The spectrum of one symmetric matrix, for batches that are too short or too large for lanes.
//
//   scale the matrix by a power of two, and reduce it to a tridiagonal T = Qᵀ A Q
//   solve T = Z Λ Zᵀ by divide and conquer
//   the vectors are Q Z, sorted
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "gradkern/cpu/scratch.hpp"
#include "gradkern/cpu/spd/dense/householder.hpp"
#include "gradkern/cpu/spd/dense/reflectors.hpp"
#include "gradkern/cpu/spd/dense/tridiagonal.hpp"

namespace gradkern::detail::spd {

template <class Arch>
class dense_eigensolver {
  using loops = column_loops<Arch>;

 public:
  dense_eigensolver(arena& memory, index_t n)
      : reduction_(memory, n, spread_pitch<double>(n)),
        tridiagonal_(memory, n, spread_pitch<double>(n)),
        reflectors_(memory, n) {}

  /// Returns whether it converged. `x` is finite and holds both triangles.
  bool solve(const dense_threads& threads, const matrix<double>& x, const matrix<double>& values,
             const matrix<double>& vectors, bool with_vectors) {
    const index_t n = x.rows;
    const double largest = std::clamp(loops::largest(x.data, x.size()), f64_min, max_scale);
    const double scale = std::ldexp(1.0, std::ilogb(largest));
    reduction_.reduce(threads, {x.data, n, n}, 1 / scale, tridiagonal_.diagonal(),
                      tridiagonal_.subdiagonal());
    if (!tridiagonal_.solve(threads, with_vectors, vectors.data)) return false;
    const index_t* order = tridiagonal_.order();
    for (index_t j = 0; j < n; ++j)
      values[j] = tridiagonal_.diagonal()[order[j]] * scale + 0.0;  // adding 0 turns -0 into 0
    if (!with_vectors) return true;
    const matrix<double>& z = tridiagonal_.vectors();
    reflectors_.apply(threads, reduction_.reflectors(), reduction_.taus(), tridiagonal_.spare(), z);
    for (index_t j = 0; j < n; ++j) loops::copy(&vectors(0, j), &z(0, order[j]), n);
    return true;
  }

 private:
  dense_householder<Arch> reduction_;
  tridiagonal_eigensolver<Arch> tridiagonal_;
  dense_reflectors<Arch> reflectors_;
};

}  // namespace gradkern::detail::spd
