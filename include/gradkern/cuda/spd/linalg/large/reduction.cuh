// Householder's reduction of a large symmetric matrix to tridiagonal form, A = Q T Qᵀ, and products
// with its Q.
//
// The columns are dealt out to the blocks of the group, which keep them in shared memory as far as
// they fit. Each block has its own copy of the reflector I - τ v vᵀ that is *pending*: the one that
// has yet to change its columns, by -v wᵀ - w vᵀ.
//
//   for each column k:
//     each block:  wait for A v and for column k; from them find w, and then the next reflector x
//     a few lanes: in one pass down a column, make the pending change and take the product with x;
//                  publish that, and the column itself if it is k + 1
//     each block:  find the norm of x, and so its head and τ
//
// The time goes to latency, so the blocks have no barrier. Each published number has a cell of its
// own, which holds NaN until then, and its readers wait for that cell alone. The norm is found
// while the products travel. So they lack the head's term, which is a multiple of the published
// column.
#pragma once

#include "gradkern/cuda/spd/linalg/large/triangular.cuh"
#include "gradkern/cuda/spd/linalg/large/tridiagonal.cuh"
#include "gradkern/cuda/spd/linalg/quads.cuh"
#include "gradkern/cuda/spd/linalg/shared_arena.cuh"

namespace gradkern::detail::spd::device {

/// What the threads of a block tell each other. Its shared memory begins with this, and goes on
/// with the vectors v, w and x, and then with columns.
struct reduction_mailbox {
  static constexpr int warps = max_group_size / warp_size;

  double sums[2][warps];
  double product;  ///< the first element of A v
  double first;    ///< and of x, before it becomes a reflector
};
inline constexpr int reduction_mailbox_size = sizeof(reduction_mailbox) / sizeof(real);
inline constexpr int reduction_vectors = 3;

/// In shared memory, neighbouring columns begin on different banks.
GRADKERN_HOST_DEVICE inline int reduction_pitch(int n) {
  return (n + 7) / 16 * 16 + 8;
}

/// The shared memory that each of `blocks` blocks has a use for, in numbers.
inline index_t reduction_numbers(int n, index_t blocks) {
  return reduction_mailbox_size + (reduction_vectors + ceil_div(n, blocks)) * reduction_pitch(n);
}

/// One block's part of the reduction. The largest element of A must be about 1, and all finite.
///
/// A generic access costs several instructions more than one to a known address space. So `Shared`
/// says that at least the vectors lie in shared memory, as they do up to some thousands of rows.
template <bool Shared>
class block_reduction {
 public:
  /// Step k reads column k of the first two squares. The third has the vectors, unless `Shared`.
  __device__ block_reduction(const group_matrix& a, const spare_squares& spare, int shared_columns)
      : a_(gpu::in_global(&a.data->value)),
        products_(gpu::in_global(&spare[0].data->value)),
        columns_(gpu::in_global(&spare[1].data->value)),
        n_(a.rows),
        blocks_(thread_group().blocks()),
        block_(thread_group().block_rank()),
        owned_(owned_before(n_)),
        first_shared_(Shared ? owned_ - least_of(owned_, shared_columns) : owned_) {
    const int own = block_ * reduction_vectors * reduction_pitch(n_);
    double* vectors = Shared ? shared_vector(0) : &spare[2].data[own].value;
    vw_ = reinterpret_cast<double_pair*>(vectors);
    x_ = vectors + 2 * reduction_pitch(n_);
  }

  /// Leaves a vector u in each column of A, such that Q is the product of the I - u uᵀ.
  __device__ __forceinline__ void run(const tridiagonal& t) {
    for (int c = first_shared_; c < owned_; ++c) {
      for_own_rows(0, [&](int i) { shared_column(c)[i] = column_of(a_, index_of(c))[i]; });
    }
    for_own_rows(0, [&](int i) { x_[i] = 0; });
    for (int k = 0; k < n_; ++k) {
      const double along = tau_ * block_sum(receive(k), 0);
      const double squares = finish_column(k, along, t);
      __syncthreads();
      const double first = k + 1 < n_ ? mailbox().first : 0;
      pass_over_columns(k + 1);

      const double rest = block_sum(squares, 1);
      const double beta = -copysign(sqrt(first * first + rest), first);
      const bool clear = rest < negligible_squares;
      head_ = first - beta;
      tau_ = clear ? 0 : -1 / (beta * head_);
      if (!owns(k)) continue;
      if (gpu::thread_index() == 0) t.subdiagonal[k] = clear ? first : beta;
      const double root = sqrt(tau_);
      for_own_rows(
          0, [&](int i) { column_of(a_, k)[i] = i > k ? root * (i == k + 1 ? head_ : x_[i]) : 0; });
    }
  }

 private:
  __device__ static reduction_mailbox& mailbox() {
    return *gpu::dynamic_shared<reduction_mailbox>();
  }
  __device__ double* shared_vector(int k) const {
    return gpu::dynamic_shared<double>() + reduction_mailbox_size + k * reduction_pitch(n_);
  }
  __device__ double* column_of(double* square, int j) const { return square + j * large_pitch(n_); }

  // The block numbers its own columns from 0. The last ones, which are passed over most often, lie
  // in shared memory.
  __device__ bool owns(int j) const { return (j & (blocks_ - 1)) == block_; }
  __device__ int owned_before(int j) const {
    return (j - block_ + blocks_ - 1) >> (__ffs(blocks_) - 1);
  }
  __device__ int index_of(int c) const { return c * blocks_ + block_; }
  __device__ double* shared_column(int c) const {
    return shared_vector(reduction_vectors + c - first_shared_);
  }

  /// Calls `visit(i)` for the rows from `first` on. The same i always goes to the same thread.
  template <class Visit>
  __device__ __forceinline__ void for_own_rows(int first, const Visit& visit) const {
    const int ahead = (gpu::thread_index() - first) & (max_group_size - 1);
#pragma unroll 1
    for (int i = first + ahead; i < n_; i += max_group_size) visit(i);
  }

  /// Has one barrier, where `block_group::sum` has two, so its calls must alternate their `turn`.
  __device__ __forceinline__ static double block_sum(double own, int turn) {
    double* const of_warp = mailbox().sums[turn];
    own = gpu::warp_reduce(own);
    if (gpu::thread_index() % warp_size == 0) of_warp[gpu::thread_index() / warp_size] = own;
    __syncthreads();
    double sums[4]{of_warp[0], of_warp[1], of_warp[2], of_warp[3]};
#pragma unroll
    for (int warp = 4; warp < reduction_mailbox::warps; ++warp) sums[warp % 4] += of_warp[warp];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  /// x becomes v. Waits for A v and column k, leaves them in w and x, and returns this thread's
  /// part of vᵀ A v.
  __device__ __forceinline__ double receive(int k) const {
    double sum = 0;
    for_own_rows(k, [&](int i) {
      const double v = i == k ? head_ : x_[i];
      double product = 0;
      double element = 0;
      for (;; gpu::spin()) {
        product = gpu::load_relaxed(column_of(products_, k) + i);
        element = gpu::load_relaxed(column_of(columns_, k) + i);
        if (!isnan(product) && !isnan(element)) break;
      }
      product += head_ * element;
      vw_[i] = {v, product};
      x_[i] = element;
      if (i == k) mailbox().product = product;
      sum += v * product;
    });
    return sum;
  }

  /// Turns A v into w, and makes the pending change to column k. Its part under T stays in x.
  /// Returns this thread's part of that one's squares.
  __device__ __forceinline__ double finish_column(int k, double along, const tridiagonal& t) const {
    const double w_head = tau_ * (mailbox().product - 0.5 * along * head_);
    double squares = 0;
    for_own_rows(k, [&](int i) {
      const auto [v, product] = vw_[i];
      const double w = tau_ * (product - 0.5 * along * v);
      const double element = x_[i] - v * w_head - w * head_;
      const double x = i > k + 1 ? element : 0;
      vw_[i].second = w;
      x_[i] = x;
      squares += x * x;
      if (i == k + 1) mailbox().first = element;
      if (i == k && owns(k)) t.diagonal[k] = element;
    });
    return squares;
  }

  __device__ __forceinline__ void pass_over_columns(int first) const {
    const int begin = owned_before(first);
    pass_over<8>(begin, first_shared_, first, [&](int c) { return column_of(a_, index_of(c)); });
    if constexpr (Shared) {
      pass_over<4>(begin > first_shared_ ? begin : first_shared_, owned_, first,
                   [&](int c) { return shared_column(c); });
    }
  }

  /// Passes down the block's columns in [begin, end), from row `first` on. A short column has few
  /// lanes, since their sum takes longer than the pass.
  template <int Run, class Column>
  __device__ __forceinline__ void pass_over(int begin, int end, int first,
                                            const Column& column) const {
    const int bits = n_ <= 192 ? 3 : n_ <= 384 ? 4 : 5;
    const int lanes = 1 << bits;
    const int lane = gpu::thread_index() & (lanes - 1);
    // Whole warps take each turn, for the sake of the shuffles.
    const int in_warp = gpu::thread_index() % warp_size >> bits;
#pragma unroll 1
    for (int c = begin + (gpu::thread_index() >> bits); c - in_warp < end;
         c += max_group_size >> bits) {
      double sum = c < end ? pass_down<Run>(column(c), index_of(c), first, lane, lanes) : 0;
      sum = gpu::warp_reduce(sum, {}, lanes);
      if (c < end && lane == 0) gpu::store_relaxed(column_of(products_, first) + index_of(c), sum);
    }
  }

  /// One lane's part of the pass down column `j`. It reads `Run` rows before it writes any, to
  /// hide their latency.
  template <int Run>
  __device__ __forceinline__ double pass_down(double* elements, int j, int first, int lane,
                                              int lanes) const {
    const auto [v, w] = vw_[j];
    double sum = 0;
#pragma unroll 1
    for (int top = first + lane; top < n_; top += Run * lanes) {
      double changed[Run];
#pragma unroll
      for (int r = 0; r < Run; ++r) {
        const int i = top + r * lanes < n_ ? top + r * lanes : top;
        const double_pair row = vw_[i];
        changed[r] = fma(-row.second, v, fma(-row.first, w, elements[i]));
        if (top + r * lanes < n_) sum = fma(changed[r], x_[i], sum);
      }
#pragma unroll
      for (int r = 0; r < Run; ++r) {
        if (top + r * lanes < n_) elements[top + r * lanes] = changed[r];
      }
      if (j != first) continue;
      double* const published = column_of(columns_, j) + top;
#pragma unroll
      for (int r = 0; r < Run; ++r) {
        if (top + r * lanes < n_) gpu::store_relaxed(published + r * lanes, changed[r]);
      }
    }
    return sum;
  }

  double* a_;
  double* products_;
  double* columns_;
  int n_;
  int blocks_;
  int block_;
  int owned_;
  int first_shared_;
  double_pair* vw_ = nullptr;
  double* x_ = nullptr;
  double tau_ = 0;
  double head_ = 0;  // the first element of the newest reflector, which x lacks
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
  const int room = shared_arena::current().block_capacity - reduction_mailbox_size;
  const int shared_columns = room / reduction_pitch(a.rows) - reduction_vectors;
  shared_columns >= 0 ? block_reduction<true>(a, spare, shared_columns).run(t)
                      : block_reduction<false>(a, spare, 0).run(t);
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
