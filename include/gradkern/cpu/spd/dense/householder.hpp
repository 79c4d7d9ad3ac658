// Householder's reduction of one symmetric matrix to tridiagonal form, A = Q T Qᵀ.
//
//   for each column k:
//     bring it up to date, and find the reflector I - τ v vᵀ that clears it under its subdiagonal
//     one pass over the trailing lower triangle for p = τ A v
//     w = p - (τ vᵀp / 2) v, which leaves the update A -= v wᵀ + w vᵀ pending
//
// Where the triangle about fits L2, each pass applies the update before it on the way. A larger one
// is only read, and a product applies a panel of pending updates at once, as in Dongarra,
// Hammarling and Sorensen, "Block reduction of matrices to condensed forms" (1989). Threads share a
// large pass in parts that depend on its size alone.
//
// Columns are padded with zeros to whole vectors, and the squares of `lanes` rows on the diagonal
// are kept whole. v and w are zero in the finished rows. So no loop has an edge.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "gradkern/cpu/spd/dense/product.hpp"
#include "gradkern/spd/batching/arena.hpp"

namespace gradkern::detail::spd {

template <class Arch>
class dense_householder {
  using loops = column_loops<Arch>;
  using product = dense_product<Arch>;
  using vector = typename loops::vector;
  using batch = typename loops::batch;
  static constexpr index_t lanes = loops::lanes;
  /// The columns that a pass takes together. Each needs three broadcasts and a sum in registers.
  static constexpr int strip_cols = std::min<int>(arch_traits<Arch>::registers / 8, lanes);
  static constexpr index_t panel_reflectors = 16;
  static constexpr index_t max_parts = 16;

 public:
  /// `pitch` is the distance between columns, at least `n` and a multiple of `lanes`.
  dense_householder(arena& memory, index_t n, index_t pitch)
      : n_(n),
        side_(round_up(n, lanes)),
        a_{memory.take<double>(side_, pitch), side_, side_, 1, pitch},
        pending_{memory.take<double>(pending_cols(), pitch), side_, pending_cols(), 1, pitch},
        swapped_{memory.take<double>(pending_cols(), pitch), side_, pending_cols(), 1, pitch},
        sums_{memory.take<double>(parts_for(side_), pitch), side_, parts_for(side_), 1, pitch},
        v_(memory.take<double>(side_)),
        tau_(memory.take<double>(n)) {}

  /// Reduces `factor` X, whose largest element is about 1, to T's diagonal and subdiagonal.
  void reduce(const dense_threads& threads, const matrix<double>& x, double factor,
              double* diagonal, double* subdiagonal) const {
    load(x, factor);
    std::fill_n(pending_.data, 2 * pending_.col_stride, 0.0);
    index_t waiting = 0;  // columns of `pending_`
    bool blocked = exceeds_cache(side_);
    for (index_t k = 0; k < n_; ++k) {
      const interval rows{k / lanes * lanes, side_};
      loops::copy(v_ + rows.begin, &a_(rows.begin, k), rows.size());
      loops::eliminate(v_ + rows.begin, block(pending_, rows, {0, waiting}),
                       block(swapped_, {k, k + 1}, {0, waiting}));
      diagonal[k] = v_[k];
      if (k + 1 == n_) break;
      subdiagonal[k] = make_reflector(k, rows);

      const interval trailing{(k + 1) / lanes * lanes, side_};
      if (blocked) {
        multiply_trailing<false>(threads, trailing);
        correct_for_pending(trailing, waiting);
      } else {
        multiply_trailing<true>(threads, trailing);
        waiting = 0;
      }
      add_pending(k, trailing, waiting);
      waiting += 2;
      loops::copy(&a_(rows.begin, k), v_ + rows.begin, rows.size());
      if (waiting < 2 * panel_reflectors) continue;
      product::subtract(threads, block(a_, trailing, trailing),
                        block(pending_, trailing, {0, waiting}),
                        block(swapped_, trailing, {0, waiting}).transposed(), triangle::lower);
      std::fill_n(pending_.data, 2 * pending_.col_stride, 0.0);
      waiting = 0;
      blocked = exceeds_cache(trailing.size());
    }
  }

  /// After `reduce`, column k holds the v of reflector k under the diagonal.
  matrix<double> reflectors() const { return block(a_, {0, side_}, {0, n_ - 1}); }
  const double* taus() const { return tau_; }

 private:
  static bool exceeds_cache(index_t side) {
    return side * side / 2 * index_t{sizeof(double)} > 2 * arch_traits<Arch>::l2_bytes;
  }
  index_t pending_cols() const { return exceeds_cache(side_) ? 2 * panel_reflectors : 2; }

  static index_t parts_for(index_t side) {
    constexpr index_t rows_for_each = 144;
    const auto parts = std::clamp<index_t>(side / rows_for_each, 1, max_parts);
    return static_cast<index_t>(std::bit_floor(static_cast<std::size_t>(parts)));
  }

  void load(const matrix<double>& x, double factor) const {
    for (index_t j = 0; j < side_; ++j) {
      const index_t first = j / lanes * lanes;
      vector::store(&a_(side_ - lanes, j), batch(0.0));
      if (j < n_) loops::scale(&a_(first, j), &x(first, j), n_ - first, factor);
    }
  }

  /// Turns column `k`, in `v_`, into its reflector, and returns the subdiagonal element left there.
  double make_reflector(index_t k, interval rows) const {
    const double head = v_[k + 1];
    std::fill(v_ + rows.begin, v_ + k + 2, 0.0);
    const double rest = loops::dot(v_ + rows.begin, v_ + rows.begin, rows.size());
    if (rest < negligible_squares) {
      tau_[k] = 0;
      return head;
    }
    const double beta = -std::copysign(sqrt(head * head + rest), head);
    v_[k + 1] = head - beta;
    tau_[k] = 1 / (beta * (beta - head));
    return beta;
  }

  /// Leaves A v in the first column of `sums_`. With `Update`, it first applies the pending update.
  template <bool Update>
  void multiply_trailing(const dense_threads& threads, interval trailing) const {
    const index_t parts = parts_for(trailing.size());
    if (parts == 1) return pass<Update>(trailing.begin, trailing, sums_.data);
    // Each part has the same area of the triangle.
    const auto cut = [&](index_t part) {
      const double left = std::sqrt(1 - static_cast<double>(part) / static_cast<double>(parts));
      const auto cols = static_cast<index_t>(left * static_cast<double>(trailing.size()));
      return side_ - cols / lanes * lanes;
    };
    const bool shared = threads.forks_for(trailing.size() * trailing.size());
    (shared ? threads : dense_threads(threads.panels()))
        .for_each(parts, [&](index_t part, const dense_threads& /*own*/) {
          pass<Update>(trailing.begin, {cut(part), cut(part + 1)}, &sums_(0, part));
        });
    double minus_one = -1;
    loops::eliminate(&sums_(trailing.begin, 0), block(sums_, trailing, {1, parts}),
                     {&minus_one, 1, parts - 1, 0, 0});
  }

  /// y, from row `first` on, becomes what these columns and their mirror images add to A v.
  template <bool Update>
  void pass(index_t first, interval cols, double* y) const {
    for (index_t i = first; i < side_; i += lanes) vector::store(y + i, batch(0.0));
    for (index_t col = cols.begin; col < cols.end; col += lanes) {
      batch dots[lanes];
      for (index_t j = 0; j < lanes; j += strip_cols) pass_strip<Update>(col, col + j, y, dots + j);
      vector::store(y + col, vector::load(y + col) + sum_each<lanes>(dots));
    }
  }

  /// The columns from `col`, whose square on the diagonal starts at row `top`.
  template <bool Update>
  GRADKERN_INLINE void pass_strip(index_t top, index_t col, double* y, batch* dots) const {
    const double* v = v_;
    const double* old_v = pending_.data;
    const double* old_w = old_v + pending_.col_stride;
    double* columns[strip_cols];
    batch along[strip_cols];
    batch v_at[strip_cols];
    batch old_v_at[strip_cols];
    batch old_w_at[strip_cols];
    GRADKERN_UNROLL (j, strip_cols) {
      columns[j] = &a_(0, col + j);
      along[j] = batch(0.0);
      v_at[j] = batch(v[col + j]);
      old_v_at[j] = batch(old_v[col + j]);
      old_w_at[j] = batch(old_w[col + j]);
    }
    const auto visit_rows = [&](index_t i, batch sum) GRADKERN_INLINE {
      const batch v_i = vector::load(v + i);
      const batch old_v_i = vector::load(old_v + i);
      const batch old_w_i = vector::load(old_w + i);
      GRADKERN_UNROLL (j, strip_cols) {
        batch a = in_register(vector::load(columns[j] + i));
        if constexpr (Update) {
          a = xsimd::fnma(old_v_i, old_w_at[j], xsimd::fnma(old_w_i, old_v_at[j], a));
          vector::store(columns[j] + i, a);
        }
        along[j] = xsimd::fma(a, v_i, along[j]);
        sum = xsimd::fma(a, v_at[j], sum);
      }
      return sum;
    };
    visit_rows(top, batch(0.0));  // this square holds its own mirror image
    for (index_t i = top + lanes, end = side_; i < end; i += lanes)
      vector::store(y + i, visit_rows(i, vector::load(y + i)));
    GRADKERN_UNROLL (j, strip_cols) dots[j] = along[j];
  }

  /// Takes the pending updates, which the pass did not see, out of A v.
  void correct_for_pending(interval rows, index_t waiting) const {
    double along[2 * panel_reflectors];
    for (index_t j = 0; j < waiting; ++j)
      along[j ^ 1] = loops::dot(&pending_(rows.begin, j), v_ + rows.begin, rows.size());
    loops::eliminate(&sums_(rows.begin, 0), block(pending_, rows, {0, waiting}),
                     {along, 1, waiting, 1, 1});
  }

  /// Finds w from A v, and lists the update of reflector `k` at column `at`.
  void add_pending(index_t k, interval rows, index_t at) const {
    double* y = sums_.data;
    std::fill(y + rows.begin, y + k + 1, 0.0);
    const double tau = tau_[k];
    const double along =
        0.5 * tau * (tau * loops::dot(v_ + rows.begin, y + rows.begin, rows.size()));
    for (index_t i = rows.begin; i < rows.end; i += lanes) {
      const batch v = vector::load(v_ + i);
      const batch w = xsimd::fnma(batch(along), v, tau * vector::load(y + i));
      vector::store(&pending_(i, at), v);
      vector::store(&pending_(i, at + 1), w);
      vector::store(&swapped_(i, at), w);
      vector::store(&swapped_(i, at + 1), v);
    }
  }

  index_t n_;
  index_t side_;  // n, padded to whole vectors
  matrix<double> a_;
  matrix<double> pending_;  // v, w, v, w, ...: the matrix stands for A - pending swappedᵀ
  matrix<double> swapped_;  // w, v, w, v, ...
  matrix<double> sums_;     // each part's share of A v
  double* v_;
  double* tau_;
};

}  // namespace gradkern::detail::spd
