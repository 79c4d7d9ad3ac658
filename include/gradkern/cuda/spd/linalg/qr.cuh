// Explicitly shifted QR sweeps over a symmetric tridiagonal matrix T, with Wilkinson's shift, whose
// rotations are found in parallel.
//
// A sweep is T - shift = QR, then RQ + shift. Each rotation of Q depends on the one before, through
// a root and a division, and a GPU would spend its time waiting for those. But with the shifted
// diagonal a and the subdiagonal e, the pivot that rotation k meets is P[k] / √N[k], where
//
//     P[k + 1] = a[k + 1] P[k] - e[k]² P[k - 1]        N[k + 1] = P[k]² + e[k]² N[k]
//
// That recurrence has only products. The group's last thread, its *leader*, runs it:
//
//   until every subdiagonal element is negligible:
//     leader:   deflate, choose the shift, and run the recurrence; and meanwhile
//     thread i: apply the previous sweep's rotations to row i of the vectors     barrier
//     thread k: take the roots for rotation k                                    barrier
//     thread k: write row k of the new T                                         barrier
//
// T, the pivots and the rotations lie in the eigensolver's vectors, in shared memory.
#pragma once

#include "gradkern/cuda/ptx.cuh"
#include "gradkern/cuda/spd/linalg/quads.cuh"

namespace gradkern::detail::spd::device {

/// `rsqrt` of a normal number, without the branch that others need.
__device__ __forceinline__ double normal_rsqrt(double x) {
  const double rough = gpu::rough_rsqrt(x);
  const double error = fma(-x, rough * rough, 1.0);
  return fma(fma(0.375, error, 0.5), rough * error, rough);
}

/// T must be scaled so that its largest element is about 1.
class qr_sweeps {
 public:
  /// If `with_vectors`, the columns of `z` are rotated along with T.
  __device__ qr_sweeps(const quad_matrix& z, const quad_vectors& memory, bool with_vectors)
      : z_(z),
        m_(memory),
        t_(memory.tridiagonal),
        pivots_(memory.spare[0]),
        rotations_(memory.spare[1]),
        rows_(with_vectors ? z.n : 0) {
    // Deflate against the norm of T, and not against an element's neighbours. No shift can separate
    // two eigenvalues that tie to rounding, so a stricter test might never be met.
    double norm = 0;
    z_.share(0, z_.n, [&](int k) {
      norm = max(norm, abs(t_[k].first) + abs(t_[k].second));
      t_[k].second = coupled(t_[k].second);
    });
    negligible_ = max(2 * f64_epsilon * z_.threads.largest(norm), least_coupling);
    z_.threads.sync();
  }

  /// Leaves the eigenvalues on the diagonal, and returns whether it converged.
  __device__ __forceinline__ bool run() const {
    const block_group& threads = z_.threads;
    int last = z_.n - 1;
    // One loop, and not one for each eigenvalue, keeps the groups of a warp in step.
    for (int sweeps = 0; sweeps < max_sweeps * z_.n; ++sweeps) {
      if (threads.rank == threads.size - 1) plan_sweep(last);
      if (sweeps > 0) z_.share(0, rows_, [&](int i) { rotate_row(i, last); });
      threads.sync();
      const double_pair plan = *m_.mailbox;
      last = static_cast<int>(plan.second);
      if (last == 0) return true;
      z_.share(0, whole_quads(last + 1), [&](int k) { find_rotation(k, last, plan.first); });
      threads.sync();
      z_.share(0, last + 1, [&](int k) { finish_row(k, plan.first); });
      threads.sync();
    }
    return false;
  }

 private:
  static constexpr int max_sweeps = 30;  // for each eigenvalue
  /// Subdiagonal elements are raised to this, which is far under rounding. Then N never vanishes,
  /// and a sweep carries on past what would have been a zero.
  static constexpr double least_coupling = 0x1p-60;

  __device__ static double coupled(double subdiagonal) {
    return abs(subdiagonal) < least_coupling ? least_coupling : subdiagonal;
  }

  /// The leader's part. It publishes the shift and the last row that has not converged, and runs
  /// the recurrence.
  __device__ __forceinline__ void plan_sweep(int last) const {
    while (last > 0 && abs(t_[last].second) <= negligible_) --last;
    const double shift = last > 0 ? wilkinson_shift(t_[last - 1].first, t_[last]) : 0;
    *m_.mailbox = {shift, static_cast<double>(last)};
    double before = 1;
    double p = t_[0].first - shift;
    double norm = 1;
    pivots_[0] = {p, norm};
    // It may run a few rows past the last, which nothing reads.
#pragma unroll 1
    for (int k = 1; k <= last; k += 4) {
      const four_pairs rows = four_pairs::at(t_, k);
      // Rescale by a power of two near 1 / √N, which leaves the pivots as they are. Four steps
      // shrink N by at most 2⁻⁴⁸⁰, so it cannot underflow before the next rescaling.
      const double factor = __hiloint2double((1534 - (__double2hiint(norm) >> 21)) << 20, 0);
      before *= factor;
      p *= factor;
      norm *= factor * factor;
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        const double square = rows.each[c].second * rows.each[c].second;
        const double following = fma(rows.each[c].first - shift, p, -square * before);
        norm = fma(square, norm, p * p);
        before = p;
        p = following;
        pivots_[k + c] = {p, norm};
      }
    }
  }

  /// The eigenvalue of the last 2 x 2 block that is nearer its last element.
  __device__ static double wilkinson_shift(double above, double_pair last) {
    const double half_gap = 0.5 * (above - last.first);
    const double square = half_gap * half_gap + last.second * last.second;
    const double root = last.second * normal_rsqrt(abs(half_gap) + square * normal_rsqrt(square));
    return last.first - copysign(root * root, half_gap);
  }

  /// Finds rotation `k` from its pivot. It also leaves R's diagonal element in `number(k)`, and
  /// overwrites the pivot with two terms of the new T, which `finish_row` adds. From row `last` on,
  /// the rotation is the identity.
  __device__ __forceinline__ void find_rotation(int k, int last, double shift) const {
    const double pivot = pivots_[k].first * normal_rsqrt(pivots_[k].second);
    const auto [next, subdiagonal] = t_[k + 1];
    const double square = pivot * pivot + subdiagonal * subdiagonal;
    const double inverse = normal_rsqrt(square);
    const double cos = pivot * inverse;
    const double sin = subdiagonal * inverse;
    const bool made = k < last;
    rotations_[k] = made ? double_pair{cos, sin} : double_pair{1, 0};
    pivots_[k] = made ? double_pair{sin * cos * subdiagonal + pivot, sin * sin * (next - shift)}
                      : double_pair{pivot, 0};
    m_.number(k) = made ? square * inverse : pivot;
  }

  /// Writes row `k` of RQ + shift.
  __device__ __forceinline__ void finish_row(int k, double shift) const {
    const auto [cos, sin] = k > 0 ? rotations_[k - 1] : double_pair{1, 0};
    t_[k] = {(cos * pivots_[k].first + pivots_[k].second) + shift, coupled(sin * m_.number(k))};
  }

  /// The row carries one element along in a register, from one rotation to the next.
  __device__ __forceinline__ void rotate_row(int i, int last) const {
    struct stretch {
      double_quad own;
      double following;
    };
    const auto read = [&](int j) {
      return stretch{z_.quad_at(i, j), z_(i, j + 4 <= last ? j + 4 : j)};
    };
    double carried = z_(i, 0);
    quad_matrix::walk(0, last + 1, read, [&](int j, stretch row) {
      const four_pairs rotations = four_pairs::at(rotations_, j);
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        const auto [cos, sin] = rotations.each[c];
        const double next = c < 3 ? row.own[c + 1] : row.following;
        row.own[c] = fma(cos, carried, sin * next);
        carried = fma(-sin, carried, cos * next);
      }
      z_.set_quad(i, j, row.own);
    });
  }

  quad_matrix z_;
  quad_vectors m_;
  double_pair* t_;
  double_pair* pivots_;     // P and N
  double_pair* rotations_;  // cos and sin
  int rows_;
  double negligible_;
};

}  // namespace gradkern::detail::spd::device
