// The spectrum of one symmetric tridiagonal matrix T, by Cuppen's divide and conquer.
//
//   tear T into two halves and a term β v vᵀ, and solve each half: Q = diag(Q₁, Q₂)
//   z = √β Qᵀ v, from the last row of Q₁ and the first of Q₂
//   deflate: set aside each column whose z is negligible, or can be rotated into its neighbour's
//   solve diag(d) + z zᵀ = U Λ Uᵀ for the others, and replace their columns with Q U
//
// The smallest blocks, of eight rows, go through the QR algorithm eight at a time, on the lanes.
// Columns that are still zero in one half are grouped, which halves the product. The first and last
// rows of Q are kept apart too, so that the values alone take no product. Threads take whole small
// blocks, and share each step of the large ones.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "gradkern/cpu/spd/dense/product.hpp"
#include "gradkern/cpu/spd/dense/rank_one.hpp"
#include "gradkern/cpu/spd/lanes/qr.hpp"
#include "gradkern/spd/batching/arena.hpp"

namespace gradkern::detail::spd {

/// A block of T owns the elements of every array at its own rows, so blocks never meet.
template <class Arch>
class tridiagonal_eigensolver {
  using loops = column_loops<Arch>;
  using product = dense_product<Arch>;

 public:
  tridiagonal_eigensolver(arena& memory, index_t n, index_t pitch)
      : n_(n),
        q_{memory.take<double>(n, pitch), round_up(n, loops::lanes), n, 1, pitch},
        grouped_q_{memory.take<double>(n, pitch), q_.rows, n, 1, pitch},
        numbers_{memory.take<double>(array_count, pitch), n, array_count, 1, pitch},
        order_(memory.take<index_t>(n)),
        extents_(memory.take<extent>(n)) {}

  /// T's diagonal, which `solve` replaces with the eigenvalues in no order, and its subdiagonal.
  double* diagonal() const { return &numbers_(0, value); }
  double* subdiagonal() const { return &numbers_(0, coupling); }

  /// Returns whether it converged. T's norm must be about 1. `scratch` holds n x n numbers.
  bool solve(const dense_threads& threads, bool with_vectors, double* scratch) {
    with_vectors_ = with_vectors;
    u_ = scratch;
    const double norm = tridiagonal_norm(diagonal(), subdiagonal(), n_);
    negligible_ = 2 * f64_epsilon * norm;
    bool converged = true;
    for (index_t row = 0; row < n_; row += leaves * leaf_rows)
      converged = solve_leaves(row, norm) && converged;
    if (!converged) return false;

    const index_t tasks = threads.tasks_for(32 * n_ * n_, n_ / 32);
    const auto levels = static_cast<int>(std::bit_width(static_cast<std::size_t>(tasks - 1)));
    threads.for_each(index_t{1} << levels, [&](index_t task, const dense_threads& own) {
      interval rows{0, n_};
      for (int level = levels - 1; level >= 0; --level)
        ((task >> level) % 2 == 0 ? rows.end : rows.begin) = middle_of(rows);
      solve_block(own, rows, -1);
    });
    solve_block(threads, {0, n_}, levels);
    sort({0, n_});
    return true;
  }

  /// After `solve`: the vectors, padded with rows of zeros; the position of each eigenvalue, in
  /// ascending order; and a free matrix of the vectors' shape.
  const matrix<double>& vectors() const { return q_; }
  const index_t* order() const { return order_; }
  const matrix<double>& spare() const { return grouped_q_; }

 private:
  /// The columns of `numbers_`.
  enum array_name : index_t {
    // For each row of T or column of Q:
    value,
    coupling,
    first_row,
    last_row,
    z,
    // For the columns that a merge keeps, in ascending order:
    pole,
    weight,
    origin,
    offset,
    inverse_norm,
    // The same, grouped by extent:
    grouped_pole,
    grouped_z,
    grouped_first_row,
    grouped_last_row,
    array_count
  };
  double* at(array_name name, index_t row) const { return &numbers_(row, name); }

  /// The rows of a block in which a column may be other than zero.
  enum class extent : unsigned char { upper, both, lower, deflated };

  static constexpr index_t leaf_rows = 8;
  static constexpr index_t leaves = lanes_of<pack<Arch>>;  // that are solved together

  static index_t middle_of(interval rows) {
    return rows.begin + (rows.size() / 2 + leaf_rows / 2) / leaf_rows * leaf_rows;
  }

  /// The blocks that lie `levels` down are solved already. A negative number says that none is.
  // NOLINTNEXTLINE(misc-no-recursion): log n deep
  void solve_block(const dense_threads& threads, interval rows, int levels) const {
    if (levels == 0 || rows.size() <= leaf_rows) return;
    const index_t middle = middle_of(rows);
    solve_block(threads, {rows.begin, middle}, levels - 1);
    solve_block(threads, {middle, rows.end}, levels - 1);
    merge(threads, rows, middle);
  }

  /// Tears the leaves from `first` on from their neighbours, and solves them. Rows of zeros fill
  /// the lanes past the end of T.
  bool solve_leaves(index_t first, double norm) const {
    using real = pack<Arch>;
    real memory[lane_qr<real>::memory_size(leaf_rows)];
    lane_qr<real> qr(leaf_rows, true, memory);
    const auto for_each_row = [&](const auto& visit) {
      for (index_t row = first; row < std::min(first + leaves * leaf_rows, n_); ++row)
        visit(row, row % leaf_rows, static_cast<std::size_t>((row - first) / leaf_rows));
    };
    std::fill_n(qr.diagonal(), leaf_rows, real(0.0));
    std::fill_n(qr.subdiagonal(), leaf_rows, real(0.0));
    fill(qr.vectors(), [](index_t i, index_t j) { return real(i == j ? 1.0 : 0.0); });
    for_each_row([&](index_t row, index_t i, std::size_t lane) {
      const double below = row + 1 < n_ ? *at(coupling, row) : 0;
      const double torn = i == 0 && row > 0    ? *at(coupling, row - 1)
                          : i + 1 == leaf_rows ? below
                                               : 0;
      lane_of(qr.diagonal()[i], lane) = *at(value, row) - abs(torn);
      lane_of(qr.subdiagonal()[i], lane) = below;
    });
    if (any(!qr.iterate(norm))) return false;
    for_each_row([&](index_t col, index_t j, std::size_t lane) {
      const matrix<double> leaf = matrix_on(qr.vectors(), lane);
      const index_t rows = std::min(leaf_rows, n_ - (col - j));
      *at(value, col) = lane_of(qr.diagonal()[j], lane);
      *at(first_row, col) = leaf(0, j);
      *at(last_row, col) = leaf(rows - 1, j);
      if (!with_vectors_) return;
      std::fill_n(&q_(0, col), q_.rows, 0.0);
      for (index_t i = 0; i < rows; ++i) q_(col - j + i, col) = leaf(i, j);
    });
    return true;
  }

  void sort(interval rows) const {
    loops::argsort(at(value, rows.begin), rows, order_ + rows.begin);
  }

  void merge(const dense_threads& threads, interval rows, index_t middle) const {
    const double beta = subdiagonal()[middle - 1];
    for (index_t j = rows.begin; j < rows.end; ++j) {
      double& inner = *at(j < middle ? last_row : first_row, j);
      *at(z, j) = j < middle || beta > 0 ? inner : -inner;
      inner = 0;
      extents_[j] = j < middle ? extent::upper : extent::lower;
    }
    sort(rows);
    const index_t kept = deflate(rows, abs(beta));
    if (kept == 0) return;
    const auto [upper_end, both_end] = group(rows, kept, abs(beta));

    const index_t first = rows.begin;
    const rank_one_update<Arch> update{kept, at(pole, first), at(weight, first), at(origin, first),
                                       at(offset, first)};
    update.find_roots(threads);
    update.correct(threads, at(grouped_pole, first), at(grouped_z, first));
    update.normalise(threads, at(grouped_pole, first), at(grouped_z, first),
                     at(inverse_norm, first),
                     {at(grouped_first_row, first), kept, 2, 1, numbers_.col_stride},
                     {at(first_row, first), kept, 2, 1, numbers_.col_stride});
    for (index_t i = first; i < first + kept; ++i) *at(value, i) = *at(origin, i) + *at(offset, i);
    if (!with_vectors_) return;
    const matrix<double> u{u_ + first * n_, kept, kept};
    update.find_vectors(threads, at(grouped_pole, first), at(grouped_z, first),
                        at(inverse_norm, first), u);
    const auto multiply_half = [&](interval half, interval terms) {
      product::multiply(threads, block(q_, half, {first, first + kept}),
                        block(grouped_q_, half, {first + terms.begin, first + terms.end}),
                        block(u, terms, {0, kept}));
    };
    multiply_half({first, middle}, {0, both_end});
    multiply_half({middle, rows.end}, {upper_end, kept});
  }

  /// Leaves the columns that are not deflated at the start of the block's order, and counts them.
  index_t deflate(interval rows, double beta) const {
    index_t* kept = order_ + rows.begin;
    index_t count = 0;
    for (index_t i = rows.begin; i < rows.end; ++i) {
      const index_t j = order_[i];
      if (beta * abs(*at(z, j)) <= negligible_) {
        extents_[j] = extent::deflated;
        continue;
      }
      if (count > 0 && rotate_into(kept[count - 1], j, rows)) --count;
      kept[count++] = j;
    }
    return count;
  }

  /// Rotates the z of column `p` into that of `j`, which deflates `p`, if what that leaves off the
  /// diagonal is negligible.
  bool rotate_into(index_t p, index_t j, interval rows) const {
    const double z_p = *at(z, p);
    const double z_j = *at(z, j);
    const double squares = z_p * z_p + z_j * z_j;
    const double gap = *at(value, j) - *at(value, p);
    if (abs(gap * z_p * z_j) > negligible_ * squares) return false;
    const double length = sqrt(squares);
    const double cos = z_j / length;
    const double sin = z_p / length;
    *at(z, j) = length;
    *at(value, p) += sin * sin * gap;
    *at(value, j) -= sin * sin * gap;
    for (const array_name row : {first_row, last_row})
      loops::rotate(at(row, p), at(row, j), 1, cos, sin);
    if (with_vectors_) loops::rotate(&q_(rows.begin, p), &q_(rows.begin, j), rows.size(), cos, sin);
    if (extents_[p] != extents_[j]) extents_[j] = extent::both;
    extents_[p] = extent::deflated;
    return true;
  }

  /// Copies out the `kept` columns, grouped by extent, and moves the deflated ones behind the room
  /// that their successors need. Returns where the first two groups end.
  std::array<index_t, 2> group(interval rows, index_t kept, double beta) const {
    const index_t first = rows.begin;
    const extent* extents = extents_ + first;
    const index_t upper = std::count(extents, extents + rows.size(), extent::upper);
    const index_t both = std::count(extents, extents + rows.size(), extent::both);
    std::array next{first, first + upper, first + upper + both};
    for (index_t i = first; i < first + kept; ++i) {
      const index_t j = order_[i];
      const index_t to = next[static_cast<std::size_t>(extents_[j])]++;
      *at(pole, i) = *at(grouped_pole, to) = *at(value, j);
      *at(weight, i) = beta * *at(z, j) * *at(z, j);
      *at(grouped_z, to) = *at(z, j);
      *at(grouped_first_row, to) = *at(first_row, j);
      *at(grouped_last_row, to) = *at(last_row, j);
      if (with_vectors_) loops::copy(&grouped_q_(first, to), &q_(first, j), rows.size());
    }
    for (index_t j = first, free = first + kept; j < first + kept; ++j) {
      if (extents_[j] != extent::deflated) continue;
      while (extents_[free] == extent::deflated) ++free;
      for (const array_name name : {value, first_row, last_row}) *at(name, free) = *at(name, j);
      if (with_vectors_) loops::copy(&q_(first, free), &q_(first, j), rows.size());
      ++free;
    }
    return {upper, upper + both};
  }

  index_t n_;
  matrix<double> q_;
  matrix<double> grouped_q_;
  matrix<double> numbers_;
  index_t* order_;
  extent* extents_;
  double* u_ = nullptr;
  double negligible_ = 0;
  bool with_vectors_ = false;
};

}  // namespace gradkern::detail::spd
