// Cholesky's factor and its inverse, by a thread group. Both pass over their matrix many times, so
// they borrow the eigensolver's square, which is the first to get shared memory. Large matrices
// go to large/triangular.cuh.
#pragma once

#include "gradkern/cuda/spd/linalg/large/triangular.cuh"
#include "gradkern/cuda/spd/linalg/shared_arena.cuh"

namespace gradkern::detail::spd::device {

/// The sum of m(i, k) m(j, k) over k in [begin, end).
__device__ __forceinline__ double dot_of_rows(const group_matrix& m, int i, int j, int begin,
                                              int end) {
  double even = 0;
  double odd = 0;
#pragma unroll 2
  for (int k = begin; k + 1 < end; k += 2) {
    even += m(i, k) * m(j, k);
    odd += m(i, k + 1) * m(j, k + 1);
  }
  if (end > begin && (end - begin) % 2 == 1) even += m(i, end - 1) * m(j, end - 1);
  return even + odd;
}

/// Leaves L in the lower triangle of the square, for X - shift D = L Lᵀ and the diagonal D of X.
/// Returns whether that exists: whether every eigenvalue of D^-½ X D^-½ is above `shift`.
GRADKERN_OUT_OF_LINE bool has_shifted_cholesky(const group_matrix x, double shift) {
  const int n = x.rows;
  const bool large = shared_arena::current().is_large();
  const solver_memory memory;
  const group_matrix l = memory.square_of(n);
  const group_matrix shifted =
      fill(large ? memory.large_square(large_squares - 1, n) : l,
           [&](int i, int j) { return x(i, j) * (i == j ? 1 - shift : 1.0); });
  if (large) return factor_by_panels(l, shifted);
  const block_group group = thread_group().local;
  bool positive = true;
  for (int j = 0; j < n; ++j) {
    group.share(n - j, [&](int below) { l(j + below, j) -= dot_of_rows(l, j + below, j, 0, j); });
    group.sync();
    const double pivot = l(j, j);
    positive = positive && pivot > 0;
    group.sync();
    group.share(n - j, [&](int below) { l(j + below, j) = l(j + below, j) * rsqrt(pivot); });
    group.sync();
  }
  return positive;
}

/// Replaces X = L Lᵀ with L.
GRADKERN_OUT_OF_LINE void cholesky(const group_matrix x) {
  has_shifted_cholesky(x, 0);
  const group_matrix l = solver_memory().square_of(x.rows);
  fill(x, [&](int i, int j) { return i < j ? 0.0 : l(i, j).value; });
}

/// W = L^-ᵀ, for a lower triangular L.
GRADKERN_OUT_OF_LINE void invert_transposed(const group_matrix w, const group_matrix l) {
  if (shared_arena::current().is_large()) return divide_by_transposed(set_identity(w), l);
  // The square holds Lᵀ above its diagonal. Thread j finds column j of W, and keeps it in row j.
  const int n = l.rows;
  const group_matrix both = assign(solver_memory().square_of(n), l.transposed());
  const thread_group group;
  group.for_each(n, [&](int j) { both(j, j) = 1 / both(j, j); });
  group.share(n, [&](int j) {
    for (int i = j - 1; i >= 0; --i)
      both(j, i) = -dot_of_rows(both, j, i, i + 1, j + 1) * both(i, i);
  });
  fill(w, [&](int i, int j) { return i > j ? 0.0 : both(j, i).value; });
}

}  // namespace gradkern::detail::spd::device
