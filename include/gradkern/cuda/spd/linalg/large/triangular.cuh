// Cholesky's factor of a large matrix, and division by such a factor, by the right-looking blocked
// algorithm (Golub and Van Loan, "Matrix Computations", chapter 4).
//
//   for each panel of 16 columns:
//     a warp eliminates 16 rows of the panel                                     barrier
//     subtract the panel's share from the columns to its right, by a product     barrier
//
// Half the lanes of a warp hold the panel's diagonal block, and the other half the warp's own rows,
// a row in the registers of each. So each warp factors that block for itself, and none waits for
// it.
#pragma once

#include "gradkern/cuda/spd/linalg/product.cuh"

namespace gradkern::detail::spd::device {

inline constexpr int panel_width = warp_size / 2;

/// Finds X in X Lᵀ = B, for the first panel of `b` and the first diagonal block L of `l`. If
/// `factoring`, that block holds L Lᵀ instead. `x` may be `b`, but not `l`.
GRADKERN_OUT_OF_LINE void eliminate_panel(const group_matrix x, const group_matrix b,
                                          const group_matrix l, bool factoring) {
  const thread_group group;
  const int width = least_of(panel_width, l.cols);
  const int lane = group.rank % warp_size;
  const bool own = lane >= panel_width;
  for (int top = group.rank / warp_size * panel_width; top < b.rows;
       top += group.size / warp_size * panel_width) {
    const int i = top + lane - panel_width;
    const bool inside = own ? i < b.rows : lane < width;
    double row[panel_width];  // it shifts left at each step, so that its indices are constants
#pragma unroll
    for (int c = 0; c < panel_width; ++c) {
      row[c] = inside && c < width ? (own ? b(i, c) : l(lane, c)).value : 0;
    }
    const double own_inverse = lane < width && !factoring ? 1 / l(lane, lane) : 0;
#pragma unroll 1
    for (int j = 0; j < width; ++j) {
      const double pivot = __shfl_sync(gpu::whole_warp, factoring ? row[0] : own_inverse, j);
      const double inverse = factoring ? rsqrt(pivot) : pivot;
      const bool changes = own || factoring;
      const double found = changes ? row[0] * inverse : row[0];
      if (own && inside) x(i, j) = found;
#pragma unroll
      for (int c = 1; c < panel_width; ++c) {
        const double below = __shfl_sync(gpu::whole_warp, found, j + c);
        row[c - 1] = changes ? row[c] - found * below : row[c];
      }
    }
  }
}

/// The panel of `m` that begins at element (top, left).
__device__ __forceinline__ group_matrix panel_of(const group_matrix& m, int top, int left) {
  group_matrix panel = corner(m, top, left);
  panel.cols = panel_width;
  return panel;
}

/// Writes the lower triangle of L, for A = L Lᵀ, and returns whether that exists. Overwrites `a`.
GRADKERN_OUT_OF_LINE bool factor_by_panels(const group_matrix l, const group_matrix a) {
  for (int j = 0; j < a.cols; j += panel_width) {
    eliminate_panel(corner(l, j, j), corner(a, j, j), corner(a, j, j), true);
    const int next = j + panel_width;
    if (next >= a.cols) break;
    const group_matrix below = panel_of(l, next, j);
    subtract_product(corner(a, next, next), below, below.transposed(), triangle::lower);
  }
  const thread_group group;
  group.sync();
  bool failed = false;
  group.local.share(l.rows, [&](int j) { failed = failed || !(l(j, j) > 0); });
  return !group.local.any(failed);
}

/// Replaces B with B L^-ᵀ, for a lower triangular L.
GRADKERN_OUT_OF_LINE void divide_by_transposed(const group_matrix b, const group_matrix l) {
  for (int j = 0; j < l.cols; j += panel_width) {
    eliminate_panel(corner(b, 0, j), corner(b, 0, j), corner(l, j, j), false);
    const int next = j + panel_width;
    if (next >= l.cols) break;
    subtract_product(corner(b, 0, next), panel_of(b, 0, j), panel_of(l, next, j).transposed(),
                     triangle::both);
  }
  thread_group().sync();
}

}  // namespace gradkern::detail::spd::device
