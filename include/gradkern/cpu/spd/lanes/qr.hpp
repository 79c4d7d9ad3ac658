// Diagonalises several symmetric tridiagonal matrices, one on each lane, by the symmetric QR
// algorithm (Golub and Van Loan, "Matrix Computations", chapter 8).
//
//   for last = n - 1 down to 2:
//     while T(last, last - 1) is not negligible on some lane:
//       sweep over rows 0 to last with Wilkinson's shift, and rotate the columns of Z alike
//   diagonalise the 2 x 2 block that is left
//
// All lanes run the same instructions. One that has converged takes identity rotations, so no
// result depends on the other lanes. A sweep carries its pivot and its rotation in registers, and T
// stays in L1. A small Z is rotated during the sweep. For a larger one, several sweeps' rotations
// are queued, and then applied to three rows at a time while those are in L1.
#pragma once

#include <array>

#include "gradkern/cpu/spd/pack.hpp"
#include "gradkern/spd/linalg/matrix.hpp"

namespace gradkern::detail::spd {

/// About the norm of a tridiagonal matrix.
template <class Real>
Real tridiagonal_norm(const Real* diagonal, const Real* subdiagonal, index_t n) {
  Real norm = abs(diagonal[n - 1]);
  for (index_t k = 0; k + 1 < n; ++k) norm = max(norm, abs(diagonal[k]) + abs(subdiagonal[k]));
  return norm;
}

template <class Pack>
class lane_qr {
  using real = Pack;
  using mask = typename real::mask;

 public:
  static constexpr index_t memory_size(index_t n) {
    return (n + 1) * n + 2 * n + (n > max_n_for_eager_rotation ? 2 * queued_sweeps * n : 0);
  }

  lane_qr(index_t n, bool with_vectors, real* memory)
      : n_(n),
        with_vectors_(with_vectors),
        d_(memory),
        e_(d_ + n),
        z_{e_ + n, n, n, n | 1, 1},
        rotations_(z_.data + (n + 1) * n),
        next_(rotations_) {}

  /// T's diagonal, which becomes the eigenvalues in no order, and its subdiagonal.
  real* diagonal() const { return d_; }
  real* subdiagonal() const { return e_; }
  /// Z, which is multiplied by T's eigenvectors.
  const matrix<real>& vectors() const { return z_; }

  /// Returns the lanes that converged. `norm` is about 1, and at least that of T. An element is
  /// negligible beside that, and not beside its neighbours: no shift can separate two eigenvalues
  /// that tie to rounding, so a stricter test might never be met.
  mask iterate(const real& norm) {
    negligible_ = 2 * f64_epsilon * norm;
    const bool eager = with_vectors_ && max_n_for_eager_rotation >= n_;
    real left_over = 0.0;
    for (index_t last = n_ - 1; last > 1; --last) {
      for (int sweeps = 0; sweeps < max_sweeps; ++sweeps) {
        const mask active = abs(e_[last - 1]) > negligible_;
        if (!any(active)) break;
        eager ? sweep<true>(last, active) : sweep<false>(last, active);
        if (queued_ == queued_sweeps) rotate_vectors();
      }
      left_over = max(left_over, abs(e_[last - 1]));
    }
    rotate_vectors();
    if (n_ > 1) finish_first_pair();
    return left_over <= negligible_;
  }

 private:
  /// The sweeps whose rotations are applied together, in one pass over Z.
  static constexpr index_t queued_sweeps = 8;
  /// Up to this size Z stays in cache, so it is rotated at once. That work fills the time in which
  /// a sweep waits for its square roots and divisions.
  static constexpr index_t max_n_for_eager_rotation = 32;
  static constexpr int max_sweeps = 40;  // for one eigenvalue

  /// One Jacobi rotation diagonalises the 2 x 2 block that is left.
  void finish_first_pair() {
    const mask rotates = abs(e_[0]) > negligible_;
    const real tan = select(rotates, tangent_for(1), 0.0);
    d_[0] = fma(tan, e_[0], d_[0]);
    d_[1] = fnma(tan, e_[0], d_[1]);
    if (!with_vectors_) return;
    const real cos = 1.0 / sqrt(fma(tan, tan, 1.0));
    rotate_columns(0, cos, tan * cos);
  }

  /// The tangent of the smaller angle that diagonalises the 2 x 2 block that ends at `last`.
  real tangent_for(index_t last) const {
    const real half_gap = 0.5 * (d_[last - 1] - d_[last]);
    const real root = sqrt(fma(half_gap, half_gap, e_[last - 1] * e_[last - 1]));
    return e_[last - 1] / (half_gap + select(half_gap < 0.0, -root, root));
  }

  /// Factors T - shift = QR and replaces T with RQ + shift, on rows 0 to `last`. The shift is
  /// explicit, since an implicit sweep's bulge would die at a zero on the subdiagonal, and lanes
  /// cannot split their matrices at different rows.
  template <bool Eager>
  void sweep(index_t last, const mask& active) {
    // Wilkinson's shift is the eigenvalue of the last 2 x 2 block that is nearer its last element.
    const real shift = select(active, fnma(tangent_for(last), e_[last - 1], d_[last]), 0.0);
    real* d = d_;
    real* e = e_;
    real* rotation = next_;
    real pivot = d[0] - shift;
    real cos = 1.0;
    real sin = 0.0;
    for (index_t k = 0; k < last; ++k) {
      const real subdiagonal = e[k];
      const real next = d[k + 1] - shift;
      const real above = cos * subdiagonal;
      const real kept = cos * pivot;
      const mask rotates = active && abs(subdiagonal) > negligible_;
      const real square = fma(pivot, pivot, subdiagonal * subdiagonal);
      const real length = sqrt(square);
      const real inverse = length * (1.0 / square);  // the division need not wait for the root
      if constexpr (Eager) {
        if (k > 0) rotate_columns(k - 1, cos, sin);
      }
      if (k > 0) e[k - 1] = select(active, sin * select(rotates, length, pivot), e[k - 1]);
      cos = select(rotates, pivot * inverse, 1.0);
      sin = select(rotates, subdiagonal * inverse, 0.0);
      d[k] = fma(sin, fma(cos, above, sin * next), kept) + shift;
      pivot = fnma(sin, above, cos * next);
      if (!Eager && with_vectors_) {
        *rotation++ = cos;
        *rotation++ = sin;
      }
    }
    e[last - 1] = select(active, sin * pivot, e[last - 1]);
    d[last] = fma(cos, pivot, shift);
    if constexpr (Eager) return rotate_columns(last - 1, cos, sin);
    if (!with_vectors_) return;
    next_ = rotation;
    lengths_[static_cast<std::size_t>(queued_++)] = last;
  }

  GRADKERN_INLINE void rotate_columns(index_t k, const real& cos, const real& sin) const {
    const index_t pitch = z_.row_stride;
    for (real *z = &z_(0, k), *end = z + n_ * pitch; z != end; z += pitch) {
      real carried = z[0];
      rotate(z, carried, cos, sin);
      z[1] = carried;
    }
  }

  /// Applies the queued rotations to Z.
  void rotate_vectors() {
    index_t row = 0;
    for (; queued_ > 0 && row + 3 <= n_; row += 3) rotate_rows<3>(row);
    if (queued_ > 0 && n_ - row == 2) rotate_rows<2>(row);
    if (queued_ > 0 && n_ - row == 1) rotate_rows<1>(row);
    queued_ = 0;
    next_ = rotations_;
  }

  /// Each row carries one element along in a register, from one rotation to the next.
  template <int Rows>
  void rotate_rows(index_t row) const {
    const real* rotation = rotations_;
    const index_t pitch = z_.row_stride;
    for (index_t sweep = 0; sweep < queued_; ++sweep) {
      real* z = &z_(row, 0);
      const real* const end = z + lengths_[static_cast<std::size_t>(sweep)];
      real carried[Rows];
      unroll<Rows>([&](auto i) GRADKERN_INLINE { carried[i] = z[i * pitch]; });
      for (; z != end; ++z, rotation += 2) {
        const real cos = rotation[0];
        const real sin = rotation[1];
        unroll<Rows>([&](auto i) GRADKERN_INLINE { rotate(z + i * pitch, carried[i], cos, sin); });
      }
      unroll<Rows>([&](auto i) GRADKERN_INLINE { z[i * pitch] = carried[i]; });
    }
  }

  GRADKERN_INLINE static void rotate(real* z, real& carried, const real& cos, const real& sin) {
    const real next = z[1];
    z[0] = fma(cos, carried, sin * next);
    carried = fnma(sin, carried, cos * next);
  }

  real negligible_ = 0.0;
  index_t n_;
  bool with_vectors_;
  real* d_;         // T's diagonal
  real* e_;         // T's subdiagonal
  matrix<real> z_;  // the eigenvectors so far, row by row
  real* rotations_;
  real* next_;
  std::array<index_t, queued_sweeps> lengths_{};
  index_t queued_ = 0;
};

}  // namespace gradkern::detail::spd
