// Jacobi's method, whose error in each eigenvalue of a positive definite matrix is relative to that
// eigenvalue (see spd/linalg/jacobi.hpp).
//
// One thread runs the cyclic method on a matrix of up to 3 x 3, wholly in registers. A thread group
// runs it on a graded matrix in the round-robin order of Brent and Luk (1985), n / 2 rotations at a
// time:
//
//   until a sweep rotates nothing, for each round of the sweep:
//     thread k: find the rotation of the round's pair k, and make its own 2 x 2 block diagonal
//     rotate each 2 x 2 block of x, where one pair's rows meet another's columns, from both sides
//     rotate the pairs of columns of the vectors
#pragma once

#include "gradkern/cuda/spd/linalg/matrix.cuh"
#include "gradkern/spd/linalg/rotation.hpp"

namespace gradkern::detail::spd::device {

/// The size to which the largest element is scaled. It is near the top of the range in which
/// squares do not overflow, so that the squares of the small elements do not underflow.
inline constexpr double jacobi_scale = 0x1p480;

/// Whether `off` is more than rounding beside its own two diagonal elements.
__device__ __forceinline__ bool needs_rotation(double first, double second, double off) {
  return off * off > max(f64_epsilon * f64_epsilon * abs(first * second), 1e-290);
}

/// The rotation by the smaller angle that zeroes `off`. It moves `moved` from the `first` diagonal
/// element to the `second`.
struct jacobi_rotation {
  __device__ jacobi_rotation(double first, double second, double off) {
    const double half_gap = 0.5 * (second - first);
    const double inverse = copysign(0.5 * rsqrt(half_gap * half_gap + off * off), half_gap);
    const double cos_squared = 0.5 + half_gap * inverse;
    const double secant = rsqrt(cos_squared);
    cos = cos_squared * secant;
    sin = off * inverse * secant;
    moved = sin * secant * off;
  }

  __device__ void rotate(double& left, double& right) const {
    const double rotated = cos * left - sin * right;
    right = sin * left + cos * right;
    left = rotated;
  }

  double cos, sin, moved;
};

/// A matrix of up to 3 x 3, in one thread's registers.
struct small_jacobi {
  static constexpr int side = 3;

  /// Returns whether it converged.
  __device__ __forceinline__ bool run() {
    for (int sweep = 0; sweep < max_jacobi_sweeps; ++sweep) {
      bool rotated = false;
#pragma unroll
      for (int r = side - 1; r >= 0; --r) {
        const int p = r == 0 ? 1 : 0;
        const int q = side - r - p;
        if (!needs_rotation(diagonal[p], diagonal[q], opposite[r])) continue;
        rotated = true;
        const jacobi_rotation rotation(diagonal[p], diagonal[q], opposite[r]);
        diagonal[p] -= rotation.moved;
        diagonal[q] += rotation.moved;
        opposite[r] = 0;
        rotation.rotate(opposite[q], opposite[p]);
#pragma unroll
        for (auto& row : vectors) rotation.rotate(row[p], row[q]);
      }
      if (!rotated) return true;
    }
    return false;
  }

  double diagonal[side];
  double opposite[side];  ///< element r lies in neither row r nor column r
  double vectors[side][side]{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};
};

/// A sweep is a round-robin tournament. The pairs of a round share no row, and so rotate at once.
class group_jacobi {
 public:
  /// `memory` holds n + 1 numbers. `vectors` may have no rows.
  __device__ group_jacobi(const group_matrix& x, const group_matrix& vectors, real* memory)
      : x_(x),
        vectors_(vectors),
        rounds_((x.rows - 1) | 1),
        pairs_(rounds_ / 2 + 1),
        sin_(memory),
        half_tan_(sin_ + pairs_) {}

  /// Makes x diagonal, and returns whether it converged.
  __device__ __forceinline__ bool run() const {
    set_identity(vectors_);
    for (int sweep = 0; sweep < max_jacobi_sweeps; ++sweep) {
      bool rotated = false;
      for (int round = 0; round < rounds_; ++round) rotated = run_round(round) || rotated;
      if (!rotated) return true;
    }
    return false;
  }

 private:
  struct pair {
    int p, q;
  };

  /// Where n is odd, the q of pair 0 is n, and its p sits the round out.
  __device__ pair pair_of(int round, int k) const {
    const int p = round + k - (round + k < rounds_ ? 0 : rounds_);
    return {p, k == 0 ? rounds_ : round - k + (round < k ? rounds_ : 0)};
  }

  __device__ __forceinline__ bool run_round(int round) const {
    group_.for_each(pairs_, [&](int k) {
      const auto [p, q] = pair_of(round, k);
      sin_[k] = half_tan_[k] = 0;
      if (q == x_.rows || !needs_rotation(x_(p, p), x_(q, q), x_(p, q))) return;
      const jacobi_rotation rotation(x_(p, p), x_(q, q), x_(p, q));
      sin_[k] = rotation.sin;
      half_tan_[k] = rotation.sin / (1 + rotation.cos);
      x_(p, p) -= rotation.moved;
      x_(q, q) += rotation.moved;
      x_(p, q) = x_(q, p) = 0;
    });
    bool rotates = false;
    group_.local.share(pairs_, [&](int k) { rotates = rotates || sin_[k] != 0; });
    if (!group_.local.any(rotates)) return false;
    group_.share_rows(pairs_, pairs_, [&](int k, int begin, int end) {
      for (int l = begin; l < end; ++l) rotate_block(round, k, l);
    });
    group_.share_rows(vectors_.rows, pairs_, [&](int i, int begin, int end) {
      for (int k = begin; k < end; ++k) {
        const auto [p, q] = pair_of(round, k);
        if (sin_[k] != 0) rotate_pair(vectors_(i, p), vectors_(i, q), sin_[k], half_tan_[k]);
      }
    });
    return true;
  }

  /// Rotates the columns of pair `l`, and then the rows of pair `k`, where they meet.
  __device__ __forceinline__ void rotate_block(int round, int k, int l) const {
    if (k == l || (sin_[k] == 0 && sin_[l] == 0)) return;
    const pair rows = pair_of(round, k);
    const pair cols = pair_of(round, l);
    // A pair that sits out does not rotate, so its one row or column can stand in for both.
    const int i[2]{rows.p, rows.q < x_.rows ? rows.q : rows.p};
    const int j[2]{cols.p, cols.q < x_.rows ? cols.q : cols.p};
    double block[2][2]{{x_(i[0], j[0]), x_(i[0], j[1])}, {x_(i[1], j[0]), x_(i[1], j[1])}};
#pragma unroll
    for (auto& row : block) rotate_pair(row[0], row[1], sin_[l], half_tan_[l]);
#pragma unroll
    for (int c = 0; c < 2; ++c) rotate_pair(block[0][c], block[1][c], sin_[k], half_tan_[k]);
#pragma unroll
    for (int c = 0; c < 4; ++c) x_(i[c / 2], j[c % 2]) = block[c / 2][c % 2];
  }

  thread_group group_;
  group_matrix x_;
  group_matrix vectors_;
  int rounds_;
  int pairs_;
  real* sin_;
  real* half_tan_;
};

}  // namespace gradkern::detail::spd::device
