// How many threads share a matrix, how many such groups run at once, and how much of their memory
// is shared memory.
//
//   rows        group                        eigensolver              products
//   up to 3     a thread                     Jacobi, in registers     plain sums
//   4 to 16     4, 8 or 16 lanes of a warp   Householder and QR       plain sums
//   17 to 32    a warp                       the same                 f64 tensor cores
//   33 to 104   a block                      the same                 the same
//   more        blocks of 512 threads        divide and conquer       the same
//
// Large matrices divide the GPU's multiprocessors among them. No sum's order depends on how many
// blocks each one gets.
#pragma once

#include <algorithm>
#include <bit>
#include <new>

#include "gradkern/cuda/spd/linalg/evaluator.cuh"

namespace gradkern::detail::spd::device {

/// A matrix of more rows is *large*. Up to here, the QR solver fits any card's shared memory.
inline constexpr index_t max_small_rows = 104;

/// The size of the group for matrices of up to `rows` rows, or of each of its blocks. It alone
/// decides the order of their sums, so a result does not depend on its batch.
inline int group_size_for_rows(index_t rows) {
  if (rows <= small_jacobi::side) return 1;
  if (rows > max_small_rows) return max_group_size;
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
    arena_.group_size = group_size_for_rows(needs.rows);
    const gpu::device_limits& device = gpu::current_device(operation);
    const gpu::launch_shape wanted = group_launch(count, arena_.group_size);
    per_block_ = wanted.threads / arena_.group_size;
    max_blocks_ = wanted.blocks;
    const index_t resident = needs.rows > max_small_rows ? plan_large(device, layout, needs)
                                                         : plan_small(device, wanted, needs);
    if (arena_.capacity.spilled == 0) return;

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
    if (large_rows_ > 0 && shape.blocks > 0) spread(queue, shape, memory);
    queue.launch(kernel, shape, memory, arguments...);
  }

 private:
  static constexpr index_t block_overhead_bytes = 2048;  // the system's, and the reductions'
  static constexpr index_t usual_spill_bytes = index_t{192} << 20;
  // The usual limit may be exceeded up to this one, but only to give each multiprocessor a block.
  static constexpr index_t max_spill_bytes = index_t{2} << 30;

  static constexpr index_t least_block_columns = 8;  // of a large matrix

  static index_t beside_solver(const group_needs& needs) {
    return needs.records + needs.temporaries * needs.rows * (needs.cols + 1);
  }

  /// Sizes the arena, and returns how many blocks a multiprocessor then holds.
  index_t plan_small(const gpu::device_limits& device, const gpu::launch_shape& wanted,
                     const group_needs& needs) {
    const auto side = static_cast<int>(needs.rows);
    const int width = arena_.group_size > 1 ? whole_quads(side) : side;
    arena_.vectors_size = arena_.group_size > 1 ? 2 * quad_vectors::pairs(width) : 0;
    arena_.square_size = (side | 1) * width;

    const index_t solver = arena_.vectors_size + arena_.square_size;
    const index_t all = solver + beside_solver(needs);
    // The eigensolver's part is essential: it gets shared memory even at the cost of occupancy. The
    // accesses of lone threads would not coalesce in scratch memory, so for them the first few
    // matrices are essential too.
    const index_t lone = std::min(all, solver + needs.records + 4 * needs.rows * needs.cols);
    const index_t essential = arena_.group_size == 1 && lone <= share_of(device, 1) ? lone : solver;

    // As many blocks on a multiprocessor as registers allow, or fewer if the essentials then fit.
    index_t resident = std::clamp<index_t>(ceil_div(wanted.blocks, device.multiprocessors), 1,
                                           max_group_size / wanted.threads);
    while (resident > 1 && essential > share_of(device, resident)) --resident;
    arena_.capacity.shared = static_cast<int>(std::min(share_of(device, resident), staggered(all)));
    if (all > arena_.capacity.shared) arena_.capacity.spilled = round_up(all - solver, 2);
    return resident;
  }

  /// The same for large matrices, whose blocks each take all the registers of a multiprocessor.
  index_t plan_large(const gpu::device_limits& device, scratch_layout& layout,
                     const group_needs& needs) {
    const auto side = static_cast<int>(needs.rows);
    large_rows_ = side;
    arena_.vectors_size = large_vectors * large_pitch(side);
    arena_.square_size = large_squares * side * large_pitch(side);
    arena_.capacity.spilled =
        round_up(index_t{arena_.vectors_size} + arena_.square_size + beside_solver(needs), 4);
    meeting_places_ =
        layout.reserve<meeting_place>(std::min<index_t>(max_blocks_, device.multiprocessors / 2));
    return 1;
  }

  /// Turns a launch with a block for each large matrix into one that uses the idle multiprocessors.
  void spread(const gpu::queue& queue, gpu::launch_shape& shape, shared_arena& memory) const {
    const index_t most = std::min({queue.device().multiprocessors / shape.blocks,
                                   large_rows_ / least_block_columns, index_t{max_group_blocks}});
    const auto blocks = static_cast<int>(std::bit_floor(static_cast<unsigned>(most)));
    memory.block_capacity = static_cast<int>(
        std::min(share_of(queue.device(), 1), reduction_numbers(large_rows_, blocks)));
    shape.shared_bytes = memory.block_capacity * index_t{sizeof(real)};
    if (blocks == 1) return;
    memory.group_size *= blocks;
    memory.meeting_places = queue(meeting_places_);
    const std::size_t bytes = static_cast<std::size_t>(shape.blocks) * sizeof(meeting_place);
    queue.check("cudaMemsetAsync",
                cudaMemsetAsync(memory.meeting_places, 0, bytes, queue.stream()));
    shape.blocks *= blocks;
    shape.cooperative = true;
  }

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
  int large_rows_ = 0;  // or 0 for small matrices
  slot<real> scratch_;
  slot<meeting_place> meeting_places_;
};

}  // namespace gradkern::detail::spd::device
