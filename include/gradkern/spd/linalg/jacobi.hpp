// The eigensolver for graded matrices: those whose rows differ widely in scale, as a covariance of
// sensors in mixed units does. Their small eigenvalues are well determined by their elements, but
// lie under the rounding of the QR algorithm.
//
//   repeat until a sweep rotates nothing:
//     for each p < q with |x(p, q)| > ε √|x(p, p) x(q, q)|:
//       rotate rows and columns p and q of x to zero x(p, q), and those columns of the vectors
//   sort the diagonal
//
// This is cyclic Jacobi with the relative test of Demmel and Veselić, "Jacobi's method is more
// accurate than QR" (1992). It is slow scalar code. It serves the reference, and the CPU where a
// singular matrix has the rounding of f32, and so no Cholesky factor.
#pragma once

#include <cmath>
#include <utility>

#include "gradkern/spd/linalg/matrix.hpp"
#include "gradkern/spd/linalg/rotation.hpp"

namespace gradkern::detail::spd {

inline void rotate_columns(const matrix<double>& m, index_t p, index_t q, double cos, double sin) {
  const double half_tan = sin / (1 + cos);
  for (index_t i = 0; i < m.rows; ++i) rotate_pair(m(i, p), m(i, q), sin, half_tan);
}

/// Zeroes x(p, q), unless it is already negligible beside its own two diagonal elements.
inline bool jacobi_rotate(const matrix<double>& x, const matrix<double>& vectors, index_t p,
                          index_t q) {
  const double off = x(p, q);
  const double first = x(p, p);
  const double second = x(q, q);
  if (abs(off) <= f64_epsilon * sqrt(abs(first)) * sqrt(abs(second))) return false;
  const double half_gap = (second - first) / 2;
  const double tan = off / (half_gap + std::copysign(std::hypot(half_gap, off), half_gap));
  const double cos = 1 / sqrt(1 + tan * tan);
  rotate_columns(vectors, p, q, cos, tan * cos);
  rotate_columns(x, p, q, cos, tan * cos);
  rotate_columns(x.transposed(), p, q, cos, tan * cos);
  x(p, p) = first - tan * off;
  x(q, q) = second + tan * off;
  x(p, q) = x(q, p) = 0;
  return true;
}

inline void sort_spectrum(const matrix<double>& values, const matrix<double>& vectors) {
  for (index_t j = 0; j < values.rows; ++j) {
    index_t least = j;
    for (index_t k = j + 1; k < values.rows; ++k) least = values[k] < values[least] ? k : least;
    std::swap(values[j], values[least]);
    for (index_t i = 0; i < vectors.rows; ++i) std::swap(vectors(i, j), vectors(i, least));
  }
}

/// Cyclic Jacobi, whose error in each eigenvalue of a positive definite matrix is relative to that
/// eigenvalue. Overwrites `x`, and returns whether it converged.
inline bool jacobi(const matrix<double>& x, const matrix<double>& values,
                   const matrix<double>& vectors) {
  fill(vectors, [](index_t i, index_t j) { return i == j ? 1.0 : 0.0; });
  bool rotated = true;
  for (int sweep = 0; rotated && sweep < max_jacobi_sweeps; ++sweep) {
    rotated = false;
    for (index_t q = 1; q < x.rows; ++q) {
      for (index_t p = 0; p < q; ++p) rotated = jacobi_rotate(x, vectors, p, q) || rotated;
    }
  }
  fill(values, [&](index_t i, index_t) { return x(i, i); });
  sort_spectrum(values, vectors);
  return !rotated;
}

}  // namespace gradkern::detail::spd
