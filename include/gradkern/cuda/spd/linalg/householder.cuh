// Householder's reduction of a symmetric matrix to tridiagonal form, with a thread for each row
// (Golub and Van Loan, "Matrix Computations", chapter 8).
//
//   for each column k:
//     thread i: apply the pending update to A(i, k), and publish it              barrier
//     thread i: in one pass along row i, apply the pending update and take the
//               row's product with the column, which give v[i] and p[i]          barrier
//
// A reduction across threads costs more than a walk along a vector. So each thread forms every norm
// and dot product for itself, and the rank-2 update of one step is fused with the product A v of
// the next. A step then has two barriers and one pass over the matrix.
#pragma once

#include "gradkern/cuda/spd/linalg/quads.cuh"

namespace gradkern::detail::spd::device {

/// A = Q T Qᵀ, in the memory of A, whose largest element is about 1. Q is the product of reflectors
/// I - τ v vᵀ. Each v is kept in the column that it cleared, under its τ.
class householder {
 public:
  __device__ householder(const quad_matrix& a, const quad_vectors& memory) : a_(a), m_(memory) {}

  /// A reflector changes A by -v pᵀ - (p - τ (vᵀp) v) vᵀ, for p = τ A v. That change is pending
  /// until the next step passes over A.
  __device__ __forceinline__ void reduce() const {
    double_pair* pending = m_.spare[0];  // v and p
    double_pair* next = m_.spare[1];
    a_.share(0, a_.width, [&](int i) { pending[i] = next[i] = m_.tridiagonal[i] = {}; });
    a_.threads.sync();
    double tau = 0;
    for (int k = 0;; ++k) {
      double along = 0;
      a_.share(k & ~3, a_.width, [&](int i) {
        const bool inside = i >= k && i < a_.n;
        if (inside) along = tau * pending_dot(pending, k);
        const double x = inside ? changed(a_(i, k), row_factors(pending[i], along), pending[k]) : 0;
        m_.number(i) = i > k + 1 ? x : 0;
        if (i == k) m_.tridiagonal[k].first = x;
        if (i == k + 1) m_.mailbox->first = x;
      });
      a_.threads.sync();
      if (k + 1 == a_.n) return;
      a_.share(k & ~3, a_.n, [&](int i) {
        next[i] =
            i > k ? reflect(i, k, row_factors(pending[i], along), pending, tau) : double_pair{};
      });
      a_.threads.sync();
      double_pair* const done = pending;
      pending = next;
      next = done;
    }
  }

  /// Replaces the reflectors with their product Q, accumulated backwards from the last. It builds
  /// Qᵀ, in which a reflector changes each row independently, and transposes that at the end.
  __device__ __forceinline__ void form_q() const {
    for (int k = a_.n - 1; k >= 0; --k) {
      double_pair* v = k % 2 == 0 ? m_.spare[0] : m_.spare[1];
      // The last reflector has nothing to clear.
      const bool reflects = k > 0 && k + 1 < a_.n;
      const double tau = reflects ? a_(k - 1, k - 1) : 0;
      a_.share(k & ~3, a_.width, [&](int i) {
        const bool inside = i >= k && i < a_.n;
        v[i >> 1][i & 1] = inside && reflects ? a_(i, k - 1) : 0;
        if (inside) a_(i, k) = a_(k, i) = i == k ? 1 : 0;
      });
      a_.threads.sync();
      if (reflects) a_.share(k, a_.n, [&](int i) { reflect_row(i, k, v, tau); });
    }
    transpose();
  }

 private:
  /// vᵀp, for the pending reflector.
  __device__ __forceinline__ double pending_dot(const double_pair* pending, int first) const {
    double sums[2]{};
    for (int j = first & ~3; j < a_.n; j += 4) {
      const four_pairs vp = four_pairs::at(pending, j);
#pragma unroll
      for (int c = 0; c < 4; ++c) sums[c % 2] += vp.each[c].first * vp.each[c].second;
    }
    return sums[0] + sums[1];
  }

  /// The two factors by which a row multiplies v and p in the rank-2 update.
  __device__ static double_pair row_factors(double_pair own, double along) {
    return {own.second - along * own.first, own.first};
  }
  __device__ static double changed(double element, double_pair factors, double_pair column) {
    return element - factors.first * column.first - factors.second * column.second;
  }

  /// Makes the pending change to row `i`, and gives its v and p for the reflector of column `k`.
  __device__ __forceinline__ double_pair reflect(int i, int k, double_pair factors,
                                                 const double_pair* pending, double& tau) const {
    const double head = m_.mailbox->first;
    double_pair product{};
    double_pair squares{};
    a_.update_row(i, k + 1, [&](int j, double_quad& row) {
      const four_pairs columns = four_pairs::at(pending, j);
      double_quad x = m_.numbers_at(j);
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        row[c] = changed(row[c], factors, columns.each[c]);
        product[c % 2] += row[c] * x[c];
        squares[c % 2] += x[c] * x[c];
      }
    });
    const double rest = squares.first + squares.second;
    const double beta = -copysign(sqrt(head * head + rest), head);
    const bool clear = rest < negligible_squares;
    tau = clear ? 0 : 1 / (beta * (beta - head));
    const double v = i == k + 1 ? head - beta : m_.number(i);
    a_(i, k) = v;
    if (i == k + 1) {
      a_(k, k) = tau;
      m_.tridiagonal[i].second = clear ? head : beta;
    }
    return {v, tau * (product.first + product.second + (head - beta) * a_(i, k + 1))};
  }

  __device__ __forceinline__ void reflect_row(int i, int first, const double_pair* v,
                                              double tau) const {
    const auto v_at = [&](int j) { return double_quad{{v[j >> 1], v[(j >> 1) + 1]}}; };
    double_pair sums{};
    quad_matrix::walk(
        first, a_.n, [&](int j) { return a_.quad_at(i, j); },
        [&](int j, double_quad row) {
          double_quad part = v_at(j);
#pragma unroll
          for (int c = 0; c < 4; ++c) sums[c % 2] += row[c] * part[c];
        });
    const double along = tau * (sums.first + sums.second);
    a_.update_row(i, first, [&](int j, double_quad& row) {
      double_quad part = v_at(j);
#pragma unroll
      for (int c = 0; c < 4; ++c) row[c] -= along * part[c];
    });
  }

  __device__ __forceinline__ void transpose() const {
    a_.threads.sync();
    a_.share(0, a_.n, [&](int i) {
      read_ahead(
          0, i,
          [&](int j) {
            return double_pair{a_(i, j), a_(j, i)};
          },
          [&](int j, double_pair both) {
            a_(i, j) = both.second;
            a_(j, i) = both.first;
          });
    });
    a_.threads.sync();
  }

  quad_matrix a_;
  quad_vectors m_;
};

}  // namespace gradkern::detail::spd::device
