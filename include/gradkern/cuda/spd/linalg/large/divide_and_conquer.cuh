// The spectrum of a symmetric tridiagonal matrix by Cuppen's divide and conquer, with Gu and
// Eisenstat's recomputed z, which keeps the vectors orthogonal however close their values are.
//
// T is torn into single elements, and neighbouring blocks are merged in pairs, a level at a time.
// In the eigenvectors Q of its two halves, a merge is diag(d) + ρ z zᵀ.
//
//   for blocks of 2, 4, 8, ... rows, with a barrier after each step:
//     sort each merge's d
//     deflate: set aside the entries whose z is negligible, and gather tied ones into one *pole*
//     find the roots of the secular equation over those poles
//     recompute z from the roots
//     write the merge's eigenvectors S
//     Q = Q S
//
// A few lanes share each entry, pole or root. Deflation is serial, and has a thread for each merge.
// Its rotations are never applied one by one, since their product has a closed form.
#pragma once

#include "gradkern/cuda/spd/linalg/large/tridiagonal.cuh"
#include "gradkern/cuda/spd/linalg/product.cuh"
#include "gradkern/spd/linalg/secular.hpp"

namespace gradkern::detail::spd::device {

/// T must be scaled so that its largest element is about 1.
class divide_and_conquer {
  /// One of the sorted d, which becomes one eigenvalue of its merge.
  struct entry {
    double value;
    double z;
    double tied_squares;  ///< Σ z² of the entries before it in its pole. If none, it gets the root.
    int source;           ///< its column of Q
    int pole;             ///< or -1 if its z is negligible
  };
  struct pole {
    double value;
    double squares;  ///< Σ z² of its entries
    double z;        ///< as recomputed
    secular_root<double> root;
  };

 public:
  /// The numbers of `memory` that it needs for each row.
  static constexpr int numbers_per_row = (sizeof(entry) + sizeof(pole)) / sizeof(real) + 1;

  __device__ divide_and_conquer(const tridiagonal& t, const spare_squares& spare, real* memory)
      : t_{gpu::in_global(t.diagonal), gpu::in_global(t.subdiagonal)},
        q_(spare[0]),
        next_q_(spare[1]),
        s_(spare[2]),
        n_(q_.rows),
        entries_(reinterpret_cast<entry*>(gpu::in_global(memory))),
        poles_(reinterpret_cast<pole*>(entries_ + n_)),
        pole_counts_(reinterpret_cast<int*>(poles_ + n_)) {}

  /// Leaves the eigenvalues on the diagonal of T, in no order, and returns their vectors.
  __device__ __forceinline__ group_matrix run() {
    const thread_group group;
    set_identity(q_);
    set_all(s_, 0);
    group.for_each(n_, [&](int i) {
      t_.diagonal[i] -= abs(t_.subdiagonal[i]) + (i > 0 ? abs(t_.subdiagonal[i - 1]) : 0);
    });
    for (span_ = 2; span_ / 2 < n_; span_ *= 2) {
      for_each_entry([&](const merge& m, int i) { sort(m, i); });
      group.share((n_ + span_ - 1) / span_, [&](int k) { deflate(merge_at(k * span_)); });
      group.sync();
      for_each_entry([&](const merge& m, int i) { find_root(m, i); });
      for_each_entry([&](const merge& m, int i) { recompute_z(m, i); });
      for_each_entry([&](const merge& m, int i) { write_vector(m, i); });
      multiply_blocks();
    }
    return q_;
  }

 private:
  /// The rows [begin, end), and the lanes that share the work on one of them. Its entries, its
  /// poles and their count lie from index `begin` on.
  struct merge {
    int begin, middle, end;
    double coupling;  ///< the element that was torn out, whose magnitude is ρ
    block_group lanes;
  };

  struct times {
    __device__ double operator()(double a, double b) const { return a * b; }
  };

  __device__ int lane_count() const { return least_of((span_ + 7) / 8, warp_size); }

  __device__ merge merge_at(int row) const {
    const int begin = row & -span_;
    const int middle = least_of(begin + span_ / 2, n_);
    return {begin, middle, least_of(begin + span_, n_), t_.subdiagonal[middle - 1],
            block_group(lane_count())};
  }
  __device__ int poles_end(const merge& m) const { return m.begin + pole_counts_[m.begin]; }

  template <class Visit>
  __device__ __forceinline__ void for_each_entry(const Visit& visit) const {
    const thread_group group;
    const int bits = __ffs(lane_count()) - 1;
#pragma unroll 1
    for (int i = group.rank >> bits; i < n_; i += group.size >> bits) visit(merge_at(i), i);
    group.sync();
  }

  /// Deals out `visit(j)` to the lanes, for each j from the merge's first index up to `end`.
  template <class Visit>
  __device__ __forceinline__ static void share(const merge& m, int end, const Visit& visit) {
    m.lanes.share(end - m.begin, [&](int j) { visit(m.begin + j); });
  }

  /// The distance from a root up to `value`.
  __device__ static double distance(const secular_root<double>& root, double value) {
    return (value - root.origin) - root.offset;
  }

  __device__ __forceinline__ void sort(const merge& m, int i) const {
    const double value = t_.diagonal[i];
    const double z =
        i < m.middle ? q_(m.middle - 1, i).value : copysign(1.0, m.coupling) * q_(m.middle, i);
    int before = 0;
    share(m, m.end, [&](int j) {
      before += (j < i ? t_.diagonal[j] <= value : t_.diagonal[j] < value) ? 1 : 0;
    });
    const int place = m.begin + static_cast<int>(m.lanes.sum(before));
    if (m.lanes.rank == 0) entries_[place] = {value, z, 0, i, -1};
  }

  /// An entry ties with the pole before it if the rotation that clears its z leaves a negligible
  /// element off the diagonal.
  __device__ __forceinline__ void deflate(const merge& m) const {
    const double rho = abs(m.coupling);
    const double norm = max(abs(entries_[m.begin].value), abs(entries_[m.end - 1].value));
    const double negligible = 2 * f64_epsilon * max(max(norm, rho), 0x1p-10);
    int last = m.begin - 1;  // the open pole
    double value = 0;
    double squares = 0;
    const auto read = [&](int i) { return entries_[i]; };
    read_ahead(m.begin, m.end, read, [&](int i, const entry& next) {
      if (rho * abs(next.z) <= negligible) return;
      const double gap = next.value - value;
      const double total = squares + next.z * next.z;
      const double left = gap * next.z;
      const double right = negligible * total;
      if (squares > 0 && left * left * squares <= right * right) {
        const double moved = left * next.z / total;
        entries_[i].value = next.value - moved;
        entries_[i].tied_squares = squares;
        value += moved;
        squares = total;
      } else {
        ++last;
        value = next.value;
        squares = next.z * next.z;
      }
      entries_[i].pole = last;
      poles_[last].value = value;
      poles_[last].squares = squares;
    });
    pole_counts_[m.begin] = last + 1 - m.begin;
  }

  /// The root above pole `k`.
  __device__ __forceinline__ void find_root(const merge& m, int k) const {
    const int end = poles_end(m);
    if (k >= end) return;
    const double rho = abs(m.coupling);
    const double left = poles_[k].value;
    const double bound = 4 * rho;  // twice the sum of the weights, since z has two unit halves
    secular_interval<double> around{left, left + bound, bound, rho * poles_[k].squares, 0};
    if (k + 1 < end) {
      around.right = poles_[k + 1].value;
      around.gap = around.right - left;
      around.right_weight = rho * poles_[k + 1].squares;
    }
    const secular_root<double> root = solve_secular(around, [&](double origin, double offset) {
      pole_sums<double> own;
      share(m, end, [&](int j) {
        if (j == k || j == k + 1) return;
        own.add(rho * poles_[j].squares, distance({origin, offset}, poles_[j].value));
      });
      return pole_sums<double>{m.lanes.sum(own.value), m.lanes.sum(own.magnitude),
                               m.lanes.sum(own.slope), m.lanes.sum(own.curvature)};
    });
    if (m.lanes.rank == 0) poles_[k].root = root;
  }

  /// Löwner's formula for the z of which the computed roots are exact, up to a common factor.
  __device__ __forceinline__ void recompute_z(const merge& m, int k) const {
    const int end = poles_end(m);
    if (k >= end) return;
    const double value = poles_[k].value;
    double product = 1;
    share(m, end, [&](int j) {
      product *= distance(poles_[j].root, value) / (j == k ? -1 : value - poles_[j].value);
    });
    product = block_group::reduce(m.lanes, product, times{}, 1);
    if (m.lanes.rank == 0) poles_[k].z = sqrt(product);
  }

  /// Writes the eigenvalue that entry `j` becomes, and its column of S.
  __device__ __forceinline__ void write_vector(const merge& m, int j) const {
    const entry own = entries_[j];
    double value = own.value;
    if (own.pole >= 0 && own.tied_squares == 0) {
      const secular_root<double> root = poles_[own.pole].root;
      value = root.origin + root.offset;
      write_root_vector(m, j, root);
    } else {
      write_deflated_vector(m, j, own);
    }
    if (m.lanes.rank == 0) t_.diagonal[j] = value;
  }

  /// Each pole's component z / (d - λ) is shared among its entries, in proportion to their own z.
  __device__ __forceinline__ void write_root_vector(const merge& m, int j,
                                                    const secular_root<double>& root) const {
    const auto component = [&](const pole& p) { return p.z / distance(root, p.value); };
    double squares = 0;
    share(m, poles_end(m), [&](int k) {
      const double each = component(poles_[k]);
      squares += each * each;
    });
    squares = m.lanes.sum(squares);
    share(m, m.end, [&](int i) {
      const entry row = entries_[i];
      double element = 0;
      if (row.pole >= 0) {
        const pole& p = poles_[row.pole];
        element = component(p) * row.z * rsqrt(p.squares * squares);
      }
      s_(row.source, j) = element;
    });
  }

  /// A tied entry's vector lies among its pole's entries up to itself, and is orthogonal to their
  /// z.
  __device__ __forceinline__ void write_deflated_vector(const merge& m, int j,
                                                        const entry& own) const {
    const bool tied = own.pole >= 0;
    const double unit = tied ? rsqrt(own.tied_squares * (own.tied_squares + own.z * own.z)) : 0;
    const double head = tied ? -own.tied_squares * unit : 1;
    share(m, m.end, [&](int i) {
      const entry row = entries_[i];
      const double earlier = i < j && row.pole == own.pole ? row.z * own.z * unit : 0;
      s_(row.source, j) = i == j ? head : earlier;
    });
  }

  /// Q = Q S, within the diagonal blocks. Blocks smaller than a tile have zeros between them.
  __device__ __forceinline__ void multiply_blocks() {
    constexpr int side = product_tile::side;
    const int width = span_ < side ? side : span_;
    const int half = span_ / 2 < side ? side : span_ / 2;
    for_each_tile({nullptr, n_, least_of(width, n_)}, triangle::both, [&](int top, int across) {
      const int left = (top & -width) + across;
      if (left >= n_) return;
      const int first = top & -half;
      product_tile tile(top, left);
      tile.add(n_, n_, least_of(half, n_ - first), corner(q_, 0, first), corner(s_, first, 0));
      tile.store(n_, n_, [&](int i, int j, double sum) { next_q_(i, j) = sum; });
    });
    real* const old = q_.data;
    q_.data = next_q_.data;
    next_q_.data = old;
  }

  tridiagonal t_;
  group_matrix q_;
  group_matrix next_q_;
  group_matrix s_;
  int n_;
  int span_ = 1;  // the rows of a merge on this level
  entry* entries_;
  pole* poles_;
  int* pole_counts_;
};

/// The large eigensolver's vectors: T, and the memory of `divide_and_conquer`.
inline constexpr int large_vectors = 2 + divide_and_conquer::numbers_per_row;

}  // namespace gradkern::detail::spd::device
