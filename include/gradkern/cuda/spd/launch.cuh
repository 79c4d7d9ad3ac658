// How many teams run at once, and how much of their memory is shared memory.
#pragma once

#include <algorithm>
#include <new>

#include "gradkern/cuda/spd/engine.cuh"

namespace gradkern::detail::spd::device {

/// The team for matrices of up to `rows` rows. Nothing else decides how they round.
inline int team_size_of(index_t rows) {
  if (rows <= small_jacobi::side) return 1;
  // Where shared memory holds few teams anyway, the solver's pilot has a warp to itself.
  return team_size_for(rows > 48 ? rows + warp_size : rows);
}

/// What a team holds at once, beside its solver.
struct team_needs {
  index_t rows = 1;     ///< the most of any matrix
  index_t cols = 1;     ///< likewise
  index_t records = 0;  ///< the numbers in its prepared arguments
  int temporaries = 0;  ///< matrices, with a vector for each
};

/// The teams of one call. Their kernels take a `team_room` first.
class engine_teams {
 public:
  /// For up to `count` tasks in one kernel.
  engine_teams(const char* operation, scratch_layout& layout, index_t count,
               const team_needs& needs) {
    if (capped_product(needs.rows, needs.cols) > largest_team_matrix) throw std::bad_alloc();
    const auto side = static_cast<int>(needs.rows);
    room_.team_size = team_size_of(side);
    const int width = room_.team_size > 1 ? whole_quads(side) : side;
    room_.vectors_size = room_.team_size > 1 ? 2 * quad_vectors::duos(width) : 0;
    room_.square_size = (side | 1) * width;

    const gpu::device_limits& device = gpu::current_device(operation);
    const gpu::launch_shape wanted = team_launch(count, room_.team_size);
    per_block_ = wanted.threads / room_.team_size;
    most_blocks_ = wanted.blocks;

    const index_t solver = room_.vectors_size + room_.square_size;
    const index_t all = solver + needs.records + needs.temporaries * needs.rows * (needs.cols + 1);
    // Lone threads do not coalesce in scratch memory, so their first matrices are essential too.
    const index_t lone = std::min(all, solver + needs.records + 4 * needs.rows * needs.cols);
    const index_t essential = room_.team_size == 1 && lone <= share_of(device, 1) ? lone : solver;
    const bool fits = essential <= share_of(device, 1);

    // As many blocks on a multiprocessor as registers allow, or fewer if the essentials then fit.
    index_t resident = std::clamp<index_t>(ceil_div(wanted.blocks, device.multiprocessors), 1,
                                           largest_team / wanted.threads);
    while (fits && essential > share_of(device, resident)) --resident;
    room_.capacity.shared = static_cast<int>(std::min(share_of(device, resident), staggered(all)));
    if (const int spare = room_.capacity.shared - room_.vectors_size; !fits && spare >= width) {
      room_.near_rows = (spare / width - 1) | 1;  // odd, as its pitch is
      room_.near_size = room_.near_rows * width;
    }
    if (all <= room_.capacity.shared) return;

    room_.capacity.spilled = round_up(fits ? all - solver : all, 2);
    const index_t block_bytes = per_block_ * room_.capacity.spilled * index_t{sizeof(real)};
    const index_t one_each =
        std::clamp<index_t>(most_spill_bytes / block_bytes, 1, device.multiprocessors);
    const index_t affordable = std::max(usual_spill_bytes / block_bytes, one_each);
    most_blocks_ = std::min({wanted.blocks, resident * device.multiprocessors, affordable});
    scratch_ = layout.reserve<real>(most_blocks_ * per_block_ * room_.capacity.spilled);
  }

  template <class Kernel, class... Arguments>
  void launch(const gpu::queue& queue, Kernel* kernel, index_t count,
              const Arguments&... arguments) const {
    gpu::launch_shape shape = team_launch(count, room_.team_size);
    shape.blocks = std::min(shape.blocks, most_blocks_);
    shape.shared_bytes = per_block_ * room_.capacity.shared * index_t{sizeof(real)};
    team_room room = room_;
    room.scratch = queue(scratch_);
    queue.launch(kernel, shape, room, arguments...);
  }

 private:
  static constexpr index_t block_overhead_bytes = 2048;  // the system's, and the reductions'
  static constexpr index_t usual_spill_bytes = index_t{192} << 20;
  // Only to give each multiprocessor a block.
  static constexpr index_t most_spill_bytes = index_t{2} << 30;

  /// At least `size`, and such that the teams of a warp begin on different banks. A solver's duos
  /// stay aligned.
  index_t staggered(index_t size) const {
    const index_t unit = room_.team_size == 1 ? 1 : 2;
    return (ceil_div(size, unit) | 1) * unit;
  }

  /// The numbers that a team can have in shared memory, with `resident` blocks.
  index_t share_of(const gpu::device_limits& device, index_t resident) const {
    const index_t bytes = device.multiprocessor_shared_bytes / resident - block_overhead_bytes;
    return staggered(bytes / per_block_ / index_t{sizeof(real)} - 3);
  }

  team_room room_{};
  index_t per_block_ = 1;
  index_t most_blocks_ = 0;
  slot<real> scratch_;
};

}  // namespace gradkern::detail::spd::device
