// Householder's reduction of a large symmetric matrix to tridiagonal form, A = Q T Qᵀ, and products
// with its Q.
//
// The columns are dealt out to the blocks of the group, which keep them in shared memory as far as
// they fit. Each block has its own copy of the reflector I - τ v vᵀ that is *pending*: the one that
// has yet to change its columns, by -v wᵀ - w vᵀ.
//
//   for each column k:
//     each block:  wait for A v and for column k; from them find w, and then the next reflector x
//     each warp:   in one pass down its columns, make the pending change and take their products
//                  with x; publish those, and column k + 1
//     each block:  find the norm of x, and so its head and τ
//
// The time goes to latency, so the blocks have no barrier. Each published number has a cell of its
// own, which holds NaN until then, and its readers wait for that cell alone. The norm is found
// while the products travel. So they lack the head's term, which is a multiple of the published
// column.
#pragma once

#include "gradkern/cuda/spd/linalg/large/triangular.cuh"
#include "gradkern/cuda/spd/linalg/large/tridiagonal.cuh"
#include "gradkern/cuda/spd/linalg/shared_arena.cuh"

namespace gradkern::detail::spd::device {

inline constexpr int block_warps = max_group_size / warp_size;

// A block's shared memory holds two partial sums for each warp, then v, w and x, and then columns.
inline constexpr int reduction_sums = 2 * block_warps;
inline constexpr int reduction_vectors = 3;

/// The shared memory that each of `blocks` blocks has a use for, in numbers.
inline index_t reduction_numbers(index_t n, index_t blocks) {
  return reduction_sums + (reduction_vectors + ceil_div(n, blocks)) * n;
}

/// One block's part of the reduction. The largest element of A must be about 1, and all finite.
class block_reduction {
 public:
  /// Step k reads column k of `products` and of `columns`. `spare` has the vectors of each block,
  /// if they do not fit in shared memory.
  __device__ block_reduction(const group_matrix& a, const group_matrix& products,
                             const group_matrix& columns, real* spare)
      : a_(a), products_(products), columns_(columns), n_(a.rows) {
    const thread_group group;
    blocks_ = group.blocks();
    block_ = group.block_rank();
    owned_ = owned_before(n_);
    const int room =
        (shared_arena::current().block_capacity - reduction_sums) / n_ - reduction_vectors;
    v_ = room >= 0 ? shared_vector(0) : spare + block_ * reduction_vectors * n_;
    w_ = v_ + n_;
    x_ = w_ + n_;
    first_shared_ = owned_ - least_of(owned_, room >= 0 ? room : 0);
  }

  /// Leaves a vector u in each column of A, such that Q is the product of the I - u uᵀ.
  __device__ __forceinline__ void run(const tridiagonal& t) {
    const block_group threads(max_group_size);
    for (int c = first_shared_; c < owned_; ++c) {
      threads.share(n_, [&](int i) { column(c)[i] = a_(i, index_of(c)); });
    }
    threads.share(n_, [&](int i) { v_[i] = 0; });
    threads.sync();
    for (int k = 0; k < n_; ++k) {
      const double along = tau_ * block_sum(receive(k), 0);
      const double w_head = tau_ * (w_[k] - 0.5 * along * head_);
      const double squares = finish_column(k, along, w_head);
      const double diagonal = x_[k] - 2 * head_ * w_head;
      threads.sync();
      const double first = k + 1 < n_ ? x_[k + 1].value : 0;
      pass_over_columns(k + 1);

      const double rest = block_sum(squares, 1);
      const double beta = -copysign(sqrt(first * first + rest), first);
      const bool clear = rest < negligible_squares;
      head_ = first - beta;
      tau_ = clear ? 0 : -1 / (beta * head_);
      real* const done = v_;
      v_ = x_;
      x_ = done;
      if ((k & (blocks_ - 1)) != block_) continue;
      if (threads.rank == 0) {
        t.diagonal[k] = diagonal;
        t.subdiagonal[k] = clear ? first : beta;
      }
      const double root = sqrt(tau_);
      threads.share(n_, [&](int i) { a_(i, k) = i > k ? root * v_at(i, k + 1) : 0; });
    }
  }

 private:
  /// Has one barrier, where `block_group::sum` has two. So calls must use the two `turn`s by turns.
  __device__ static double block_sum(double own, int turn) {
    double* const of_warp = gpu::dynamic_shared<double>() + turn * block_warps;
    own = gpu::warp_reduce(own);
    if (gpu::thread_index() % warp_size == 0) of_warp[gpu::thread_index() / warp_size] = own;
    __syncthreads();
    double sums[4]{};
#pragma unroll
    for (int warp = 0; warp < block_warps; ++warp) sums[warp % 4] += of_warp[warp];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  __device__ real* shared_vector(int k) const {
    return gpu::dynamic_shared<real>() + reduction_sums + k * n_;
  }

  // The block numbers its own columns from 0. The last ones, which are passed over most often, lie
  // in shared memory.
  __device__ int owned_before(int j) const {
    return (j - block_ + blocks_ - 1) >> (__ffs(blocks_) - 1);
  }
  __device__ int index_of(int c) const {
    return c * blocks_ + block_;
  }
  __device__ real* column(int c) const {
    if (c < first_shared_) return &a_(0, index_of(c));
    return shared_vector(reduction_vectors + c - first_shared_);
  }

  /// Element `i` of v, which begins at row `first`. Its head is in a register.
  __device__ double v_at(int i, int first) const {
    return i == first ? head_ : v_[i].value;
  }

  /// Waits for A v and column k, leaves them in w and x, and returns this thread's part of vᵀ A v.
  __device__ __forceinline__ double receive(int k) const {
    double sum = 0;
    for (int i = k + gpu::thread_index(); i < n_; i += max_group_size) {
      for (;; gpu::spin()) {
        const double product = gpu::load_relaxed(&products_(i, k).value);
        const double element = gpu::load_relaxed(&columns_(i, k).value);
        if (isnan(product) || isnan(element)) continue;
        w_[i] = product + head_ * element;
        x_[i] = element;
        sum += v_at(i, k) * (product + head_ * element);
        break;
      }
    }
    return sum;
  }

  /// Below row k, turns A v into w and makes the pending change to x. Returns this thread's part of
  /// the squares that the next reflector clears.
  __device__ __forceinline__ double finish_column(int k, double along, double w_head) const {
    double squares = 0;
    for (int i = k + 1 + gpu::thread_index(); i < n_; i += max_group_size) {
      const double w = tau_ * (w_[i] - 0.5 * along * v_[i]);
      const double x = x_[i] - v_[i] * w_head - w * head_;
      w_[i] = w;
      x_[i] = x;
      if (i > k + 1) squares += x * x;
    }
    return squares;
  }

  /// A warp that has several columns takes them together, so that they share its loads of the
  /// vectors and its waits. Either way, a column's sum has the same order.
  __device__ __forceinline__ void pass_over_columns(int first) const {
    constexpr int together = 4;
    for (int c = owned_before(first) + gpu::thread_index() / warp_size; c < owned_;
         c += together * block_warps) {
      c + block_warps < owned_ ? pass_over<together, 2>(c, first) : pass_over<1, 4>(c, first);
    }
  }

  /// A warp's pass from row `first` down, over up to `Columns` of its columns from `own` on. A lane
  /// reads `Rows` rows at a time.
  template <int Columns, int Rows>
  __device__ __forceinline__ void pass_over(int own, int first) const {
    struct walk {
      real* elements;
      double v, w, sum;
    } columns[Columns];
    const int count = (owned_ - own + block_warps - 1) / block_warps;
    const int lane = gpu::thread_index() % warp_size;
#pragma unroll
    for (int c = 0; c < Columns; ++c) {
      const int which = c < count ? own + c * block_warps : own;
      columns[c] = {column(which), v_[index_of(which)], w_[index_of(which)], 0};
    }
    double* const published = index_of(own) == first ? &columns_(0, first).value : nullptr;
#pragma unroll 1
    for (int top = first + lane; top < n_; top += Rows * warp_size) {
      struct row {
        double v, w, x, elements[Columns];
      } rows[Rows];
#pragma unroll
      for (int r = 0; r < Rows; ++r) {
        const int i = least_of(top + r * warp_size, n_ - 1);
        rows[r] = {v_[i], w_[i], i > first ? x_[i].value : 0, {}};
#pragma unroll
        for (int c = 0; c < Columns; ++c) {
          if (c < count && top + r * warp_size < n_) rows[r].elements[c] = columns[c].elements[i];
        }
      }
#pragma unroll
      for (int r = 0; r < Rows; ++r) {
        const int i = top + r * warp_size;
        if (i >= n_) break;
#pragma unroll
        for (int c = 0; c < Columns; ++c) {
          walk& each = columns[c];
          const double element =
              fma(-rows[r].w, each.v, fma(-rows[r].v, each.w, rows[r].elements[c]));
          each.sum = fma(element, rows[r].x, each.sum);
          if (c < count) each.elements[i] = element;
          if (c == 0 && published != nullptr) gpu::store_relaxed(published + i, element);
        }
      }
    }
    double sum = 0;  // lane c takes that of column c
#pragma unroll
    for (int c = 0; c < Columns; ++c) {
      const double total = gpu::warp_reduce(columns[c].sum);
      if (lane == c) sum = total;
    }
    if (lane >= least_of(count, Columns)) return;
    gpu::store_relaxed(&products_(index_of(own + lane * block_warps), first).value, sum);
  }

  group_matrix a_;
  group_matrix products_;
  group_matrix columns_;
  int n_;
  int blocks_ = 1;
  int block_ = 0;
  int owned_ = 0;
  int first_shared_ = 0;
  real* v_ = nullptr;
  real* w_ = nullptr;
  real* x_ = nullptr;
  double tau_ = 0;
  double head_ = 0;
};

/// Finds T, and replaces A with the reflectors of Q.
GRADKERN_OUT_OF_LINE void reduce_across_blocks(const group_matrix a, const tridiagonal t,
                                               const spare_squares& spare) {
  const thread_group group;
  group.for_each_row(a.rows, a.cols, [&](int i, int begin, int end) {
    for (int k = begin; k < end; ++k) {
      spare[0](i, k) = k == 0 ? 0 : not_a_number;
      spare[1](i, k) = k == 0 ? a(i, 0).value : not_a_number;
    }
  });
  block_reduction(a, spare[0], spare[1], spare[2].data).run(t);
  group.sync();
}

/// Replaces Z with Q Z, and overwrites the reflectors U. Their product is Q = I - U L^-ᵀ Uᵀ, where
/// L is the part of UᵀU under the diagonal, plus I (Puglisi, "Modification of the Householder
/// method based on the compact WY representation", 1992).
__device__ __forceinline__ void apply_reflectors(const group_matrix& z, const group_matrix& u,
                                                 const spare_squares& spare) {
  const group_matrix& l = spare[0];
  const group_matrix& along = spare[1];
  multiply(along, u.transposed(), z, triangle::both);
  multiply(l, u.transposed(), u, triangle::lower);
  thread_group().for_each(l.rows, [&](int i) { l(i, i) = 1; });
  divide_by_transposed(u, l);
  subtract_product(z, u, along, triangle::both);
}

}  // namespace gradkern::detail::spd::device
