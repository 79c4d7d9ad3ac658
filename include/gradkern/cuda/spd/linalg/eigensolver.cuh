// The spectrum of one symmetric matrix, by a thread group.
//
//   scale the matrix by a power of two, to keep its squares in range
//   a lone thread (n up to 3):  Jacobi, in registers
//   up to one block:            Householder's reduction and QR sweeps, with a thread for each row
//   a large matrix:             the reduction across its blocks, and divide and conquer
//   sort the values, each thread counting those that come before its own
//   if the matrix proves graded, and is too large for a lone thread: Jacobi from the start
//
// The working matrices are the squares of `solver_memory`.
#pragma once

#include "gradkern/cuda/spd/linalg/cholesky.cuh"
#include "gradkern/cuda/spd/linalg/householder.cuh"
#include "gradkern/cuda/spd/linalg/jacobi.cuh"
#include "gradkern/cuda/spd/linalg/large/divide_and_conquer.cuh"
#include "gradkern/cuda/spd/linalg/large/reduction.cuh"
#include "gradkern/cuda/spd/linalg/qr.cuh"
#include "gradkern/cuda/spd/linalg/shared_arena.cuh"
#include "gradkern/spd/linalg/graded.hpp"

namespace gradkern::detail::spd::device {

/// One matrix, and where its ascending values go, and its vectors unless that pointer is null.
struct eigenproblem {
  __device__ group_matrix x() const { return {elements, n, n}; }
  __device__ group_matrix vectors() const {
    return {vector_elements, vector_elements != nullptr ? n : 0, n};
  }
  __device__ double scale() const { return scale_for(largest_magnitude(x())); }

  /// Each eigenvalue's place is the number of those that come before it.
  template <class Values>
  __device__ __forceinline__ static int place_of(int j, int n, const Values& unsorted) {
    int place = 0;
    for (int i = 0; i < n; ++i) {
      place += (i < j ? unsorted(i) <= unsorted(j) : unsorted(i) < unsorted(j)) ? 1 : 0;
    }
    return place;
  }

  real* elements;
  real* values;
  real* vector_elements;
  int n;
};

/// Writes the spectrum in order. The values were multiplied by `scale`, and the vectors are the
/// columns of `z`. `sources` has room for n.
template <class Values, class Vectors>
__device__ __forceinline__ void sort_spectrum(const eigenproblem& p, const Values& unsorted,
                                              const Vectors& z, double scale, int* sources) {
  const int n = p.n;
  thread_group().for_each(n, [&](int j) {
    const int place = eigenproblem::place_of(j, n, unsorted);
    p.values[place] = unsorted(j) * (1 / scale) + 0.0;  // never -0
    sources[place] = j;
  });
  fill(p.vectors(), [&](int i, int j) { return z(i, sources[j]); });
}

GRADKERN_OUT_OF_LINE bool solve_small(const eigenproblem p) {
  constexpr int side = small_jacobi::side;
  const int n = p.n;
  const double scale = p.scale();
  const auto at = [&](int i, int j) { return i < n ? p.x()(i, j) * scale * jacobi_scale : 0.0; };
  small_jacobi solver{{at(0, 0), at(1, 1), at(2, 2)}, {at(2, 1), at(2, 0), at(1, 0)}};
  const bool converged = solver.run();
#pragma unroll
  for (int j = 0; j < side; ++j) solver.diagonal[j] = j < n ? solver.diagonal[j] : infinity;
#pragma unroll
  for (int j = 0; j < side; ++j) {
    if (j >= n) break;
    const int place = eigenproblem::place_of(j, side, [&](int k) { return solver.diagonal[k]; });
    p.values[place] = solver.diagonal[j] * (1 / jacobi_scale) * (1 / scale) + 0.0;
#pragma unroll
    for (int i = 0; i < side; ++i) {
      if (i < p.vectors().rows) p.vectors()(i, place) = solver.vectors[i][j];
    }
  }
  return converged;
}

GRADKERN_OUT_OF_LINE bool solve_by_qr(const eigenproblem p) {
  const auto as_pairs = [](real* numbers) {
    // Derive the pointer from the start of shared memory, so that the compiler knows its address
    // space, and emits shared loads in place of generic ones.
    real* start = gpu::dynamic_shared<real>();
    return reinterpret_cast<double_pair*>(start + static_cast<int>(numbers - start));
  };
  const double scale = p.scale();
  const int n = p.n;
  const solver_memory memory;
  const quad_matrix z(thread_group().local, n, as_pairs(memory.square));
  const quad_vectors vectors(as_pairs(memory.vectors), z.width);
  z.load(p.x(), scale);
  const householder reflectors(z, vectors);
  reflectors.reduce();
  if (p.vectors().rows > 0) reflectors.form_q();
  if (!qr_sweeps(z, vectors, p.vectors().rows > 0).run()) return false;
  const auto diagonal = [&](int k) { return vectors.tridiagonal[k].first; };
  sort_spectrum(p, diagonal, z, scale, reinterpret_cast<int*>(vectors.numbers));
  return true;
}

/// X = Q T Qᵀ and T = Z Λ Zᵀ, so the vectors are Q Z.
GRADKERN_OUT_OF_LINE bool solve_large(const eigenproblem p) {
  const int n = p.n;
  const double scale = p.scale();
  const solver_memory memory;
  const group_matrix reflectors = memory.large_square(0, n);
  const group_matrix spare[]{memory.large_square(1, n), memory.large_square(2, n),
                             memory.large_square(3, n)};
  const tridiagonal t{memory.vectors, memory.vectors + n};
  reduce_across_blocks(fill(reflectors, [&](int i, int j) { return p.x()(i, j) * scale; }), t,
                       spare);
  const group_matrix z = divide_and_conquer(t, spare, memory.vectors + 2 * n).run();
  const auto diagonal = [&](int k) { return t.diagonal[k].value; };
  sort_spectrum(p, diagonal, z, scale, reinterpret_cast<int*>(t.subdiagonal));
  if (p.vectors().rows > 0) apply_reflectors(p.vectors(), reflectors, spare);
  return true;
}

/// Jacobi needs two squares. Its working copy of the matrix borrows the memory of the output's
/// vectors, and the vectors grow in the solver's square. Without vectors, the copy takes that
/// square.
GRADKERN_OUT_OF_LINE bool solve_graded(const eigenproblem p) {
  const int n = p.n;
  const double scale = p.scale();
  const solver_memory memory;
  group_matrix z = memory.square_of(n);
  const group_matrix x = fill(p.vectors().rows > 0 ? p.vectors() : z,
                              [&](int i, int j) { return p.x()(i, j) * scale * jacobi_scale; });
  z.rows = p.vectors().rows;
  if (!group_jacobi(x, z, memory.vectors).run()) return false;
  thread_group().for_each(n, [&](int i) { memory.vectors[i] = x(i, i) / jacobi_scale; });
  const auto diagonal = [&](int k) { return memory.vectors[k].value; };
  sort_spectrum(p, diagonal, z, scale, reinterpret_cast<int*>(memory.vectors + n));
  return true;
}

/// Returns whether it succeeded. If not, the spectrum is NaN.
GRADKERN_OUT_OF_LINE bool solve(const eigenproblem p) {
  const int n = p.n;
  if (n == 0) return true;
  const bool alone = thread_group().size == 1;
  bool solved = is_finite(p.x());
  if (solved && alone) {
    solved = solve_small(p);
  } else if (solved) {
    solved = shared_arena::current().is_large() ? solve_large(p) : solve_by_qr(p);
  }
  solved = solved && abs(p.values[0]) <= f64_max && abs(p.values[n - 1]) <= f64_max;
  if (solved && !alone) {
    const grading<bool> graded = grading_of<double>(p.x(), p.values[0], p.values[n - 1]);
    if (graded.certain || (graded.if_definite && has_shifted_cholesky(p.x(), resolution(n, 0))))
      solved = solve_graded(p);
  }
  if (solved) return true;
  set_all({p.values, n, 1}, not_a_number);
  set_all(p.vectors(), not_a_number);
  return false;
}

}  // namespace gradkern::detail::spd::device
