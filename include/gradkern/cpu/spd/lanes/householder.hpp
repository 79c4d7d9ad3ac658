// Householder's reduction of several symmetric matrices to tridiagonal form, one on each lane. It
// is the unblocked algorithm, as in LAPACK's dsytd2.
//
//   for each column k:
//     find the reflector I - τ v vᵀ that clears the column under its subdiagonal
//     one pass over the trailing lower triangle for p = τ A v
//     another for A -= v wᵀ + w vᵀ, where w = p - (τ vᵀp / 2) v
#pragma once

#include "gradkern/cpu/spd/pack.hpp"
#include "gradkern/spd/linalg/matrix.hpp"

namespace gradkern::detail::spd {

/// A = Q T Qᵀ, in the memory of A, whose largest element is about 1. Q is the product of reflectors
/// I - τ v vᵀ, and each v is kept under the diagonal in the column that it cleared.
template <class Real>
class lane_householder {
 public:
  /// `memory` holds 2n numbers.
  lane_householder(const matrix<Real>& a, Real* memory)
      : a_(a), n_(a.rows), tau_(memory), w_(memory + n_) {}

  /// Reads the lower triangle, and gives T's diagonal and subdiagonal.
  void reduce(Real* diagonal, Real* subdiagonal) const {
    for (index_t k = 0; k + 2 < n_; ++k) {
      subdiagonal[k] = make_reflector(k);
      reflect_both_sides(k);
    }
    if (n_ > 1) subdiagonal[n_ - 2] = a_(n_ - 1, n_ - 2);
    for (index_t k = 0; k < n_; ++k) diagonal[k] = a_(k, k);
  }

  /// Replaces the reflectors with their product Q, accumulated backwards from the last.
  void form_q() const {
    for (index_t k = n_ - 1; k >= 0; --k) {
      Real* column = &a_(0, k);
      for (index_t i = 0; i < n_; ++i) column[i] = i == k ? 1.0 : 0.0;
      if (k == 0 || k == n_ - 1) continue;
      index_t j = k;
      for (; j + 2 <= n_; j += 2) reflect_columns<2>(k - 1, j);
      if (j < n_) reflect_columns<1>(k - 1, j);
    }
  }

 private:
  /// Makes the reflector of column `k`, and returns the subdiagonal element that it leaves there.
  Real make_reflector(index_t k) const {
    Real* v = &a_(0, k);
    Real rest = 0.0;
    for (index_t i = k + 2; i < n_; ++i) rest = fma(v[i], v[i], rest);
    const Real head = v[k + 1];
    const Real norm = sqrt(fma(head, head, rest));
    const Real beta = select(head < 0.0, norm, -norm);
    const auto clear = rest < negligible_squares;
    v[k + 1] = head - beta;
    tau_[k] = select(clear, 0.0, 1.0 / (beta * (beta - head)));
    return select(clear, head, beta);
  }

  /// A -= v wᵀ + w vᵀ, for w = p - (τ vᵀp / 2) v and p = τ A v.
  void reflect_both_sides(index_t k) const {
    const Real* v = &a_(0, k);
    Real* w = w_;
    const index_t n = n_;
    for (index_t i = k + 1; i < n; ++i) w[i] = 0.0;
    for (index_t j = k + 1; j < n; ++j) {
      const Real* column = &a_(0, j);
      const Real vj = v[j];
      Real even = fma(column[j], vj, w[j]);
      Real odd = 0.0;
      const auto add = [=](index_t i, Real& sum) GRADKERN_INLINE {
        const Real element = column[i];
        sum = fma(element, v[i], sum);
        w[i] = fma(element, vj, w[i]);
      };
      index_t i = j + 1;
      for (; i + 2 <= n; i += 2) {
        add(i, even);
        add(i + 1, odd);
      }
      if (i < n) add(i, odd);
      w[j] = (even + odd) * tau_[k];
    }
    Real along = 0.0;
    for (index_t i = k + 1; i < n; ++i) along = fma(v[i], w[i], along);
    along *= 0.5 * tau_[k];
    for (index_t i = k + 1; i < n; ++i) w[i] = fnma(along, v[i], w[i]);
    // Update two columns at a time, so that they share the loads of v and w. The second starts one
    // element above its diagonal, which is harmless, since nothing reads that element.
    index_t j = k + 1;
    for (; j + 2 <= n; j += 2) {
      Real* first = &a_(0, j);
      Real* second = &a_(0, j + 1);
      const Real v0 = v[j];
      const Real w0 = w[j];
      const Real v1 = v[j + 1];
      const Real w1 = w[j + 1];
      for (index_t i = j; i < n; ++i) {
        const Real vi = v[i];
        const Real wi = w[i];
        first[i] = fnma(vi, w0, fnma(wi, v0, first[i]));
        second[i] = fnma(vi, w1, fnma(wi, v1, second[i]));
      }
    }
    if (j < n) a_(j, j) = fnma(v[j] + v[j], w[j], a_(j, j));
  }

  /// Applies reflector `k` to `Count` columns from `j` on.
  template <int Count>
  void reflect_columns(index_t k, index_t j) const {
    const Real* v = &a_(0, k);
    const index_t n = n_;
    Real* first = &a_(0, j);
    Real* second = &a_(0, j + Count - 1);
    Real along_first = 0.0;
    Real along_second = 0.0;
    for (index_t i = k + 1; i < n; ++i) {
      along_first = fma(v[i], first[i], along_first);
      if (Count == 2) along_second = fma(v[i], second[i], along_second);
    }
    along_first *= tau_[k];
    along_second *= tau_[k];
    for (index_t i = k + 1; i < n; ++i) {
      const Real vi = v[i];
      first[i] = fnma(along_first, vi, first[i]);
      if (Count == 2) second[i] = fnma(along_second, vi, second[i]);
    }
  }

  matrix<Real> a_;
  index_t n_;
  Real* tau_;
  Real* w_;
};

}  // namespace gradkern::detail::spd
