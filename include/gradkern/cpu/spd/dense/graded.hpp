// The spectrum of a semidefinite matrix whose rows differ widely in scale, as a covariance of
// sensors in mixed units does. Its small eigenvalues are well determined by its elements, but lie
// under the rounding of the ordinary solver.
//
//   factor X = G Gᵀ by Cholesky with pivoting, which finds the rank
//   while some columns of G are unresolved:
//     take out of them what rounding has left along the resolved ones
//     rotate them by the eigenvectors of their Gram matrix
//     those within four decades of the largest eigenvalue are now resolved
//   each column is √λ times a vector; complete those with a basis of the null space
//
// Rotating G from the right errs in each row by a part of that row's own norm, so it keeps every
// sensor's digits. It is the argument for one-sided Jacobi (Veselić and Hari, 1989), with the
// ordinary solver and products in place of the plane rotations.
#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <utility>

#include "gradkern/cpu/spd/dense/eigensolver.hpp"

namespace gradkern::detail::spd {

template <class Arch>
class graded_eigensolver {
  using loops = column_loops<Arch>;
  using product = dense_product<Arch>;

  /// The ordinary solver leaves an eigenvalue at this part of the largest some 12 digits.
  static constexpr double resolved_ratio = 1e-4;

 public:
  graded_eigensolver(arena& memory, index_t n)
      : n_(n),
        g_{memory.take<double>(n, n), n, n},
        first_(memory.take<double>(n, n)),
        second_(memory.take<double>(n, n)),
        lambda_(memory.take<double>(n)),
        remaining_(memory.take<double>(n)),
        roots_(memory.take<double>(n)),
        order_(memory.take<index_t>(n)),
        solver_memory_(memory.take<std::byte>(bytes_for<dense_eigensolver<Arch>>(n))) {}

  /// Returns false, and writes nothing, unless `x` is semidefinite to the rounding of f64.
  bool solve(const dense_threads& threads, const matrix<double>& x, const matrix<double>& values,
             const matrix<double>& vectors) const {
    const matrix<double> factor{first_, n_, n_};
    const index_t rank = factorise(x, factor, n_);
    if (!leaves_only_rounding(threads, x, columns_of(factor, {0, rank}))) return false;
    const index_t nullity = n_ - rank;
    const matrix<double> g = columns_of(g_, {nullity, n_});
    unpivot(g, factor);
    for (index_t unresolved = rank; unresolved > 0;) {
      deflate(threads, g, unresolved);
      unresolved = resolve(threads, columns_of(g, {0, unresolved}));
      if (unresolved < 0) return false;
    }
    if (!normalise(threads, g)) return false;
    if (nullity > 0) complete(threads, columns_of(g_, {0, nullity}), g);

    loops::argsort(lambda_, {0, rank}, order_);
    for (index_t j = 0; j < n_; ++j) {
      values[j] = j < nullity ? 0 : lambda_[order_[j - nullity]];
      loops::copy(&vectors(0, j), j < nullity ? &g_(0, j) : &g(0, order_[j - nullity]), n_);
    }
    return true;
  }

 private:
  /// The rounding in what is left of an element of X, relative to the roots of its two diagonal
  /// elements. A matrix that counts as positive definite has no pivot under a quarter of this.
  double rounding() const { return 4 * resolution(n_, 0); }

  /// Cholesky's factor of at most `max_rank` columns, with row `order_[i]` of X as its row i. A row
  /// is spent once only rounding is left of its diagonal element. Returns the rank.
  index_t factorise(const matrix<double>& x, const matrix<double>& l, index_t max_rank) const {
    std::iota(order_, order_ + n_, 0);
    for (index_t i = 0; i < n_; ++i) {
      remaining_[i] = x(i, i);
      roots_[i] = sqrt(x(i, i));
    }
    const auto is_spent = [&](index_t row) {
      return !(remaining_[row] > rounding() / 8 * roots_[row] * roots_[row]);
    };
    for (index_t j = 0; j < max_rank; ++j) {
      index_t best = -1;
      for (index_t i = j; i < n_; ++i) {
        if (is_spent(order_[i])) continue;
        if (best < 0 || remaining_[order_[i]] > remaining_[order_[best]]) best = i;
      }
      if (best < 0) return j;
      std::swap(order_[j], order_[best]);
      for (index_t k = 0; k < j; ++k) std::swap(l(j, k), l(best, k));

      const index_t pivot = order_[j];
      double* column = &l(0, j);
      std::fill_n(column, j, 0.0);
      for (index_t i = j; i < n_; ++i) column[i] = x(order_[i], pivot);
      loops::eliminate(column + j, block(l, {j, n_}, {0, j}), block(l, {j, j + 1}, {0, j}));
      column[j] = sqrt(remaining_[pivot]);
      const double inverse = 1 / column[j];
      for (index_t i = j + 1; i < n_; ++i) {
        const index_t row = order_[i];
        // The rounding of a spent row could outweigh the whole of a much smaller pivot.
        const bool noise =
            is_spent(row) && abs(column[i]) <= rounding() * roots_[row] * roots_[pivot];
        column[i] = noise ? 0 : column[i] * inverse;
        remaining_[row] -= column[i] * column[i];
      }
    }
    return max_rank;
  }

  /// Whether L Lᵀ is X to rounding in the rows that gave no pivot, as it is in the others.
  bool leaves_only_rounding(const dense_threads& threads, const matrix<double>& x,
                            const matrix<double>& l) const {
    const matrix<double> spent = block(l, {l.cols, n_}, {0, l.cols});
    const matrix<double> rebuilt{second_, spent.rows, spent.rows};
    product::multiply(threads, rebuilt, spent, spent.transposed(), triangle::lower);
    const index_t* rows = order_ + l.cols;
    for (index_t j = 0; j < spent.rows; ++j) {
      for (index_t i = j; i < spent.rows; ++i) {
        const double left = abs(x(rows[i], rows[j]) - rebuilt(i, j));
        if (!(left <= rounding() * roots_[rows[i]] * roots_[rows[j]])) return false;
      }
    }
    return true;
  }

  void unpivot(const matrix<double>& to, const matrix<double>& l) const {
    for (index_t j = 0; j < to.cols; ++j) {
      for (index_t i = 0; i < n_; ++i) to(order_[i], j) = l(i, j);
    }
  }

  /// Makes the first `unresolved` columns orthogonal to the others. A pass gains some 12 digits, so
  /// a wide gap in scale takes several.
  void deflate(const dense_threads& threads, const matrix<double>& g, index_t unresolved) const {
    if (unresolved == g.cols) return;
    const matrix<double> small = columns_of(g, {0, unresolved});
    const matrix<double> large = columns_of(g, {unresolved, g.cols});
    const matrix<double> along{first_, large.cols, small.cols};
    for (double before = infinity;;) {
      product::multiply(threads, along, large.transposed(), small);
      const double coupling = loops::largest(along.data, along.size());
      fill(along, [&](index_t i, index_t j) { return along(i, j) / lambda_[unresolved + i]; });
      product::subtract(threads, small, large, along);
      const double top = loops::largest(small.data, small.size());
      if (!(coupling > resolved_ratio * top * top && coupling < resolved_ratio * before)) return;
      before = coupling;
    }
  }

  /// Rotates the columns into ascending norms, and returns how many are still unresolved. It
  /// returns -1 if their norms overflow, or the solver fails.
  index_t resolve(const dense_threads& threads, const matrix<double>& g) const {
    const matrix<double> gram{first_, g.cols, g.cols};
    const matrix<double> rotation{second_, g.cols, g.cols};
    product::multiply(threads, gram, g.transposed(), g, triangle::lower);
    if (!is_finite(mirror(gram))) return -1;  // the solver could not sort NaN
    arena memory(solver_memory_);
    dense_eigensolver<Arch> solver(memory, g.cols);
    if (!solver.solve(threads, gram, {lambda_, g.cols, 1}, rotation, true)) return -1;
    const matrix<double> rotated{first_, n_, g.cols};
    product::multiply(threads, rotated, g, rotation);
    loops::copy(g.data, rotated.data, g.size());
    double* top = lambda_ + g.cols - 1;
    return std::lower_bound(lambda_, top, resolved_ratio * *top) - lambda_;
  }

  /// Turns the columns into vectors and values, and returns whether those are in range. One step of
  /// Gram-Schmidt, from the largest down, takes the vectors' orthogonality from 12 digits to all.
  bool normalise(const dense_threads& threads, const matrix<double>& g) const {
    const matrix<double> units{first_, n_, g.cols};
    for (index_t j = 0; j < g.cols; ++j) {
      lambda_[j] = loops::dot(&g(0, j), &g(0, j), n_);
      if (!(lambda_[j] >= f64_min && lambda_[j] <= f64_max)) return false;
      loops::scale(&units(0, j), &g(0, j), n_, 1 / sqrt(lambda_[j]));
    }
    const matrix<double> cosines{second_, g.cols, g.cols};
    product::multiply(threads, cosines, units.transposed(), units, triangle::lower);
    for (index_t j = 0; j < g.cols; ++j) std::fill_n(&cosines(0, j), j + 1, 0.0);
    loops::copy(g.data, units.data, g.size());
    product::subtract(threads, g, units, cosines);
    return true;
  }

  /// The Cholesky factor of a projector has orthonormal columns, so that of I - U Uᵀ completes U.
  void complete(const dense_threads& threads, const matrix<double>& null,
                const matrix<double>& u) const {
    const matrix<double> projector = fill(matrix<double>{second_, n_, n_},
                                          [](index_t i, index_t j) { return i == j ? 1.0 : 0.0; });
    product::subtract(threads, projector, u, u.transposed(), triangle::lower);
    const matrix<double> factor{first_, n_, null.cols};
    factorise(mirror(projector), factor, null.cols);
    unpivot(null, factor);
  }

  index_t n_;
  matrix<double> g_;
  double* first_;  // two matrices of scratch
  double* second_;
  double* lambda_;     // each column's squared norm
  double* remaining_;  // what the factor so far leaves of each diagonal element
  double* roots_;      // of the diagonal elements
  index_t* order_;
  std::byte* solver_memory_;
};

}  // namespace gradkern::detail::spd
