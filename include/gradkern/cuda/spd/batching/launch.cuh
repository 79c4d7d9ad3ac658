// How many threads share a matrix, how many such groups run at once, and how much of their memory
// is shared memory.
//
//   rows        group                        eigensolver              products
//   up to 3     a thread                     Jacobi, in registers     plain sums
//   4 to 16     4, 8 or 16 lanes of a warp   Householder and QR       plain sums
//   17 to 32    a warp                       the same                 f64 tensor cores
//   more        a block, up to 512 threads   the same                 the same
//
// One matrix never has more than one block, so a few large matrices leave most of a GPU idle.
#pragma once

#include <algorithm>
#include <new>

#include "gradkern/cuda/spd/linalg/evaluator.cuh"

namespace gradkern::detail::spd::device {

/// The size of the group for matrices of up to `rows` rows. It alone decides the order of their
/// sums, so a result does not depend on its batch.
inline int group_size_for_rows(index_t rows) {
  if (rows <= small_jacobi::side) return 1;
  // Where shared memory holds few groups anyway, the solver's leader has a warp to itself.
  return group_size_for(rows > 48 ? rows + warp_size : rows);
}

/// What a group holds at once, beside its solver.
struct group_needs {
  index_t rows = 1;     ///< the most of any matrix
  index_t cols = 1;     ///< likewise
  index_t records = 0;  ///< the numbers in its prepared arguments
  int temporaries = 0;  ///< matrices, with a vector for each
};

/// Sizes the thread groups of one call and their memory, and launches kernels on them. Such a
/// kernel takes a `shared_arena` as its first argument.
class group_launcher {
 public:
  /// For up to `count` tasks in one kernel.
  group_launcher(const char* operation, scratch_layout& layout, index_t count,
                 const group_needs& needs) {
    if (capped_product(needs.rows, needs.cols) > max_matrix_elements) throw std::bad_alloc();
    const auto side = static_cast<int>(needs.rows);
    arena_.group_size = group_size_for_rows(side);
    const int width = arena_.group_size > 1 ? whole_quads(side) : side;
    arena_.vectors_size = arena_.group_size > 1 ? 2 * quad_vectors::pairs(width) : 0;
    arena_.square_size = (side | 1) * width;

    const gpu::device_limits& device = gpu::current_device(operation);
    const gpu::launch_shape wanted = group_launch(count, arena_.group_size);
    per_block_ = wanted.threads / arena_.group_size;
    max_blocks_ = wanted.blocks;

    const index_t solver = arena_.vectors_size + arena_.square_size;
    const index_t all = solver + needs.records + needs.temporaries * needs.rows * (needs.cols + 1);
    // The eigensolver's part is essential: it gets shared memory even at the cost of occupancy. The
    // accesses of lone threads would not coalesce in scratch memory, so for them the first few
    // matrices are essential too.
    const index_t lone = std::min(all, solver + needs.records + 4 * needs.rows * needs.cols);
    const index_t essential = arena_.group_size == 1 && lone <= share_of(device, 1) ? lone : solver;
    const bool fits = essential <= share_of(device, 1);

    // As many blocks on a multiprocessor as registers allow, or fewer if the essentials then fit.
    index_t resident = std::clamp<index_t>(ceil_div(wanted.blocks, device.multiprocessors), 1,
                                           max_group_size / wanted.threads);
    while (fits && essential > share_of(device, resident)) --resident;
    arena_.capacity.shared = static_cast<int>(std::min(share_of(device, resident), staggered(all)));
    if (const int spare = arena_.capacity.shared - arena_.vectors_size; !fits && spare >= width) {
      arena_.shared_rows = (spare / width - 1) | 1;  // odd, as its pitch is
      arena_.shared_rows_size = arena_.shared_rows * width;
    }
    if (all <= arena_.capacity.shared) return;

    arena_.capacity.spilled = round_up(fits ? all - solver : all, 2);
    const index_t block_bytes = per_block_ * arena_.capacity.spilled * index_t{sizeof(real)};
    const index_t one_each =
        std::clamp<index_t>(max_spill_bytes / block_bytes, 1, device.multiprocessors);
    const index_t affordable = std::max(usual_spill_bytes / block_bytes, one_each);
    max_blocks_ = std::min({wanted.blocks, resident * device.multiprocessors, affordable});
    scratch_ = layout.reserve<real>(max_blocks_ * per_block_ * arena_.capacity.spilled);
  }

  template <class Kernel, class... Arguments>
  void launch(const gpu::queue& queue, Kernel* kernel, index_t count,
              const Arguments&... arguments) const {
    gpu::launch_shape shape = group_launch(count, arena_.group_size);
    shape.blocks = std::min(shape.blocks, max_blocks_);
    shape.shared_bytes = per_block_ * arena_.capacity.shared * index_t{sizeof(real)};
    shared_arena memory = arena_;
    memory.scratch = queue(scratch_);
    queue.launch(kernel, shape, memory, arguments...);
  }

 private:
  static constexpr index_t block_overhead_bytes = 2048;  // the system's, and the reductions'
  static constexpr index_t usual_spill_bytes = index_t{192} << 20;
  // The usual limit may be exceeded up to this one, but only to give each multiprocessor a block.
  static constexpr index_t max_spill_bytes = index_t{2} << 30;

  /// Rounds `size` up to an odd number of units, so that the groups of a warp begin on different
  /// banks. The unit is a `double_pair` where the QR solver needs that alignment.
  index_t staggered(index_t size) const {
    const index_t unit = arena_.group_size == 1 ? 1 : 2;
    return (ceil_div(size, unit) | 1) * unit;
  }

  /// The numbers that a group can have in shared memory, with `resident` blocks.
  index_t share_of(const gpu::device_limits& device, index_t resident) const {
    const index_t bytes = device.multiprocessor_shared_bytes / resident - block_overhead_bytes;
    return staggered(bytes / per_block_ / index_t{sizeof(real)} - 3);
  }

  shared_arena arena_{};
  index_t per_block_ = 1;
  index_t max_blocks_ = 0;
  slot<real> scratch_;
};

}  // namespace gradkern::detail::spd::device
