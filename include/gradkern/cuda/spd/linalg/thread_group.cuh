// The threads that share one matrix: a `block_group`, or several whole blocks.
//
// The size of a group is a run-time value, so that each formula is compiled only once. All its
// threads hold the same scalars, and so take the same branches.
//
// The blocks of one group wait for each other through global memory, so all of them must be
// resident at once. A cooperative launch ensures that.
#pragma once

#include <algorithm>
#include <bit>

#include "gradkern/cuda/ptx.cuh"
#include "gradkern/cuda/spd/linalg/block_group.cuh"
#include "gradkern/spd/linalg/matrix.hpp"

namespace gradkern::detail::spd::device {

/// A block of this size leaves each thread 128 registers.
inline constexpr int max_group_size = 512;
/// A larger group is a power of two of such blocks, up to this many.
inline constexpr int max_group_blocks = 128;

/// The size of a group with a thread for each of `count` things: a power of two up to a warp, or
/// else whole warps.
inline int group_size_for(index_t count) {
  if (count <= warp_size) return static_cast<int>(std::bit_ceil(static_cast<unsigned>(count)));
  return static_cast<int>(std::min<index_t>(round_up(count, warp_size), max_group_size));
}

/// Blocks for `count` groups, in a kernel that strides over any more.
inline gpu::launch_shape group_launch(index_t count, int group_size) {
  const int threads = std::max(group_size, 2 * warp_size);
  return {std::min(ceil_div(count, threads / group_size), index_t{1} << 20), threads};
}

/// Where the blocks of one group meet. It must start as zeros.
struct meeting_place {
  unsigned arrivals;
  double offers[max_group_blocks];
};

/// The calling thread's group.
class thread_group {
 public:
  /// Cuts the grid into groups. All its threads call this first. Groups of several blocks each need
  /// one of `places`.
  __device__ static thread_group partition(int size, meeting_place* places = nullptr) {
    if (gpu::thread_index() == 0) layout() = {size, places};
    __syncthreads();
    return {};
  }

  /// The warps are numbered across the blocks, so that even a short loop is spread over all.
  __device__ thread_group()
      : size(layout().size), local(spans_blocks() ? max_group_size : size), rank(local.rank) {
    if (!spans_blocks()) return;
    rank = (rank / warp_size * blocks() + block_rank()) * warp_size + rank % warp_size;
  }

  // `for (index_t i = index(); i < total; i += count())` suits any `group_launch`.
  __device__ index_t index() const {
    return index_t{blockIdx.x >> block_bits()} * local.per_block() + local.index_in_block();
  }
  __device__ index_t count() const {
    return index_t{gridDim.x >> block_bits()} * local.per_block();
  }

  __device__ int blocks() const { return spans_blocks() ? size / max_group_size : 1; }
  __device__ int block_rank() const { return static_cast<int>(blockIdx.x) & (blocks() - 1); }

  __device__ void sync() const {
    if (size > 1) barrier();
  }

  /// Deals out `visit(i)` to the threads, for each i under `total`, with no barrier.
  template <class Visit>
  __device__ __forceinline__ void share(int total, const Visit& visit) const {
#pragma unroll 1
    for (int i = rank; i < total; i += size) visit(i);
  }

  /// The same between two barriers.
  template <class Visit>
  __device__ __forceinline__ void for_each(int total, const Visit& visit) const {
    sync();
    share(total, visit);
    sync();
  }

  /// Deals out the rows of a matrix as `visit(i, first_column, end_column)`, with no barrier. A
  /// large group cuts the rows into pieces, so that all its threads have work.
  template <class Visit>
  __device__ __forceinline__ void share_rows(int rows, int cols, const Visit& visit) const {
    visit_rows(rows, piece_of(rows, cols), visit);
  }

  /// The same between two barriers.
  template <class Visit>
  __device__ __forceinline__ void for_each_row(int rows, int cols, const Visit& visit) const {
    visit_rows(rows, size > 1 ? piece_after_barrier(rows, cols) : row_piece{0, 1, 0, cols}, visit);
    sync();
  }

  // These reductions give each thread the same bits, but do not order memory as `sync` does.
  __device__ double sum(double own) const {
    return spans_blocks() ? reduce(own, gpu::add{}, 0) : local.sum(own);
  }
  __device__ double largest(double own) const {
    return spans_blocks() ? reduce(own, larger{}, -infinity) : local.largest(own);
  }
  __device__ bool any(bool own) const {
    return spans_blocks() ? largest(own ? 1 : 0) > 0 : local.any(own);
  }

  int size;
  block_group local;  ///< those of its threads that are in this block
  int rank;

 private:
  struct grid_layout {
    int size;
    meeting_place* places;
  };
  struct row_piece {
    int row, step, begin, end;
  };

  __device__ static grid_layout& layout() {
    __shared__ grid_layout of_grid;
    return of_grid;
  }

  __device__ bool spans_blocks() const {
    return size > max_group_size;
  }
  __device__ int block_bits() const {
    return __ffs(blocks()) - 1;
  }
  __device__ meeting_place& place() const {
    return layout().places[blockIdx.x >> block_bits()];
  }

  __device__ row_piece piece_of(int rows, int cols) const {
    if (size < max_group_size || rows == 0 || rows >= size) return {rank, size, 0, cols};
    return piece_of_row(rows, cols, size, rank);
  }
  static GRADKERN_OUT_OF_LINE row_piece piece_of_row(int rows, int cols, int size, int rank) {
    const int pieces = size / rows;
    const int length = (cols + pieces - 1) / pieces;
    const int begin = rank / rows * length;
    return {begin < cols ? rank % rows : rows, rows, begin,
            begin + length < cols ? begin + length : cols};
  }

  template <class Visit>
  __device__ __forceinline__ static void visit_rows(int rows, row_piece own, const Visit& visit) {
#pragma unroll 1
    for (int i = own.row; i < rows; i += own.step) visit(i, own.begin, own.end);
  }

  // A formula has dozens of loops, so what begins and ends one is out of line.
  static GRADKERN_OUT_OF_LINE void barrier() {
    const thread_group group;
    group.spans_blocks() ? meet() : group.local.sync();
  }
  static GRADKERN_OUT_OF_LINE row_piece piece_after_barrier(int rows, int cols) {
    const thread_group group;
    group.spans_blocks() ? meet() : group.local.sync();
    return group.piece_of(rows, cols);
  }

  /// The barrier of several blocks. Their steps add up to the counter's top bit, so the last to
  /// arrive flips that, and leaves the other bits ready for the next meeting.
  static GRADKERN_OUT_OF_LINE void meet() {
    constexpr unsigned top_bit = 1U << 31;
    __syncthreads();
    if (gpu::thread_index() == 0) {
      const thread_group group;
      unsigned* arrivals = &group.place().arrivals;
      const auto others = static_cast<unsigned>(group.blocks() - 1);
      const unsigned before =
          gpu::add_and_release(arrivals, group.block_rank() == 0 ? top_bit - others : 1);
      while (((gpu::load_and_acquire(arrivals) ^ before) & top_bit) == 0) gpu::spin();
    }
    __syncthreads();
  }

  template <class Combine>
  static GRADKERN_OUT_OF_LINE double reduce(double own, Combine combine, double identity) {
    const thread_group group;
    const block_group& block = group.local;
    double* offers = group.place().offers;
    const double of_block = block_group::reduce(block, own, combine, identity);
    meet();  // the last call's readers are done
    if (block.rank == 0) offers[group.block_rank()] = of_block;
    meet();
    const double offer = block.rank < group.blocks() ? offers[block.rank] : identity;
    return block_group::reduce(block, offer, combine, identity);
  }
};

/// Calls `write(i, read(i))` for each i in [begin, end). The compiler must assume that a write
/// aliases the next read, which would serialise the loads. So the reads are issued `Run` at a time.
template <int Run = 4, class Read, class Write>
__device__ __forceinline__ void read_ahead(int begin, int end, const Read& read,
                                           const Write& write) {
  int i = begin;
#pragma unroll 1
  for (; i + Run <= end; i += Run) {
    decltype(read(i)) values[Run];
#pragma unroll
    for (int k = 0; k < Run; ++k) values[k] = read(i + k);
#pragma unroll
    for (int k = 0; k < Run; ++k) write(i + k, values[k]);
  }
#pragma unroll 1
  for (; i < end; ++i) write(i, read(i));
}

}  // namespace gradkern::detail::spd::device
