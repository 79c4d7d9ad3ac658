// The spectrum of one symmetric matrix, for batches that are too short or too large for lanes. It
// is Eigen's SelfAdjointEigenSolver, the symmetric QR algorithm, run on the call's scratch memory.
//
//   scale the matrix, and reduce it to tridiagonal form by Householder reflectors
//   multiply the reflectors out, if the vectors are wanted
//   run implicit QR sweeps with Wilkinson's shift, rotating the vectors, and sort
//
// Eigen vectorises along the columns of the one matrix, and nothing is blocked for the caches. Its
// class owns heap matrices, and its `compute` allocates for every matrix. So this calls the two
// stages that `compute` is made of, on maps.
#pragma once

// g++ 12 warns of its own AVX-512 intrinsics, as Eigen uses them.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <Eigen/Eigenvalues>
#pragma GCC diagnostic pop

#include "gradkern/spd/linalg/matrix.hpp"

namespace gradkern::detail::spd {

template <class Real>
class eigensolver {
  using dense = Eigen::Matrix<Real, Eigen::Dynamic, Eigen::Dynamic>;
  using matrix_map = Eigen::Map<dense>;
  using vector_map = Eigen::Map<Eigen::Matrix<Real, Eigen::Dynamic, 1>>;

 public:
  static index_t memory_size(index_t n) { return n * n + 2 * n; }

  /// Returns whether it converged. `memory` starts on a cache line: Eigen orders its sums by
  /// alignment, which must therefore be the same for every matrix.
  static bool solve(const matrix<Real>& x, bool /*finite*/, const matrix<Real>& values,
                    const matrix<Real>& vectors, bool with_vectors, Real* memory) {
    const index_t n = x.rows;
    matrix_map work(memory, n, n);
    vector_map coefficients(memory + n * n, n - 1);
    vector_map subdiagonal(memory + n * n + n, n - 1);
    vector_map diagonal(values.data, n);

    const Real largest = largest_magnitude(x);
    const Real scale = largest > 0 ? largest : 1;
    work = matrix_map(x.data, n, n) / scale;
    Eigen::internal::tridiagonalization_inplace(work, coefficients);
    for (index_t i = 0; i < n; ++i) diagonal(i) = work(i, i);
    for (index_t i = 0; i + 1 < n; ++i) subdiagonal(i) = work(i + 1, i);
    if (with_vectors) multiply_reflectors(work, coefficients);

    const auto info = Eigen::internal::computeFromTridiagonal_impl(
        diagonal, subdiagonal, Eigen::SelfAdjointEigenSolver<dense>::m_maxIterations, with_vectors,
        work);
    diagonal *= scale;
    if (with_vectors) matrix_map(vectors.data, n, n) = work;
    return info == Eigen::Success;
  }

 private:
  /// Replaces the reflectors, which lie under the subdiagonal, with their product.
  static void multiply_reflectors(matrix_map& q, const vector_map& coefficients) {
    const index_t n = q.rows();
    for (index_t k = n - 1; k >= 0; --k) {
      q.col(k).setZero();
      q(k, k) = 1;
      if (k == 0) break;
      auto reflector = q.col(k - 1).tail(n - k);
      reflector(0) = 1;
      for (index_t j = k; j < n; ++j) {
        auto column = q.col(j).tail(n - k);
        column -= (coefficients(k - 1) * reflector.dot(column)) * reflector;
      }
    }
  }
};

}  // namespace gradkern::detail::spd
