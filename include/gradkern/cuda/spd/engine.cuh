// What formulas compute with on a GPU, and how its memory is laid out and launched.
//
// A team's matrices lie in shared memory as far as they fit, and otherwise in scratch memory.
#pragma once

#include <algorithm>
#include <cassert>
#include <new>

#include "gradkern/core/spd/algebra.hpp"
#include "gradkern/cuda/spd/eigensolver.cuh"
#include "gradkern/cuda/spd/product.cuh"

namespace gradkern::detail::spd::device {

/// The memory of each team of a kernel, in numbers.
struct team_room {
  int team_size = 1;
  int side = 0;  ///< the longest of any matrix
  int shared = 0;
  index_t spilled = 0;
  real* scratch = nullptr;
};

/// Each thread of a team has its own copy, and all copies stay equal.
class team_engine {
 public:
  using real = device::real;
  using positions = index_t;

  struct usage {
    int shared = 0;
    index_t spilled = 0;
  };

  __device__ team_engine(const team& t, const team_room& room)
      : shared_(gpu::dynamic_shared<real>() + t.index_in_block() * room.shared),
        spilled_(room.scratch + t.index() * room.spilled),
        capacity_{room.shared, room.spilled} {
    solver_.vectors = take(solver_memory::vectors_size(room.side));
    solver_.square = take(solver_memory::square_size(room.side));
    solver_.is_shared = used_.spilled == 0;
  }

  __device__ team_matrix temporary(index_t rows, index_t cols) {
    const team_matrix shape{nullptr, static_cast<int>(rows), static_cast<int>(cols)};
    return {take(shape.size()), shape.rows, shape.cols};
  }
  __device__ usage mark() const { return used_; }
  __device__ void release(usage mark) { used_ = mark; }

  __device__ static void multiply(const team_matrix& c, const team_matrix& a, const team_matrix& b,
                                  triangle part) {
    device::multiply(c, a, b, part);
  }

  __device__ void decompose(const team_matrix& x, const team_matrix& values,
                            const team_matrix& vectors) {
    require(solve(solver_, {x, values, vectors}), spd_status::decomposition_failed);
  }
  __device__ void eigenvalues(const team_matrix& x, const team_matrix& values) {
    decompose(x, values, {});
  }

  __device__ bool clears(const team_matrix& x, double shift) const {
    return device::clears(solver_, x, shift);
  }

  __device__ void require(bool holds, spd_status otherwise) {
    if (!holds && cause_ == spd_status::ok) cause_ = otherwise;
  }

  /// The first failure since the last call.
  __device__ spd_status take_cause() {
    const spd_status first = cause_;
    cause_ = spd_status::ok;
    return first;
  }

 private:
  __device__ real* take(int count) {
    if (count <= capacity_.shared - used_.shared) return shared_ + (used_.shared += count) - count;
#ifndef __CUDACC__
    assert(count <= capacity_.spilled - used_.spilled);  // on a GPU, it would weigh on every kernel
#endif
    return spilled_ + (used_.spilled += count) - count;
  }

  real* shared_;
  real* spilled_;
  usage capacity_;
  usage used_;
  solver_memory solver_{};
  spd_status cause_ = spd_status::ok;
};

/// The team for matrices whose longest side is `side`. Nothing else decides how they round.
inline int team_size_of(index_t side) {
  if (side <= small_jacobi::side) return 1;
  // Where shared memory holds few teams anyway, the solver's pilot has a warp to itself.
  return team_size_for(side > 64 ? side + warp_size : side);
}

/// The teams of one call. Their kernels take a `team_room` first.
class engine_teams {
 public:
  /// For up to `count` tasks at once, each of which holds `records` numbers of prepared arguments
  /// and up to `temporaries` matrices, with a vector for each.
  engine_teams(const char* operation, scratch_layout& layout, index_t count, index_t side,
               index_t records, int temporaries) {
    if (side > longest_team_side) throw std::bad_alloc();
    room_ = {team_size_of(side), static_cast<int>(side)};
    const index_t solver =
        solver_memory::vectors_size(room_.side) + solver_memory::square_size(room_.side);
    const index_t all = solver + records + temporaries * side * (side + 1);

    const gpu::device_limits& device = gpu::current_device(operation);
    const gpu::launch_shape wanted = team_launch(count, room_.team_size);
    const index_t per_block = wanted.threads / room_.team_size;
    // The teams of a warp begin on different banks, and a solver's duos are aligned.
    const index_t unit = room_.team_size == 1 ? 1 : 2;
    const auto staggered = [&](index_t size) { return (ceil_div(size, unit) | 1) * unit; };
    const auto shared_with = [&](index_t resident) {
      const index_t bytes = device.multiprocessor_shared_bytes / resident - block_overhead_bytes;
      return staggered(bytes / per_block / index_t{sizeof(real)} - 2 * unit);
    };
    // As many blocks as registers allow, or fewer if that keeps the solver in shared memory. Lone
    // threads would not coalesce in scratch memory, so their usual matrices count too.
    const index_t needed =
        room_.team_size == 1 ? std::min(all, solver + records + 4 * side * side) : solver;
    const bool fits = needed <= shared_with(1);
    index_t resident = std::clamp<index_t>(ceil_div(wanted.blocks, device.multiprocessors), 1,
                                           largest_team / wanted.threads);
    while (fits && needed > shared_with(resident)) --resident;
    // If it does not fit, all but some vectors' worth serves better as cache.
    room_.shared =
        static_cast<int>(std::min(shared_with(resident), staggered(fits ? all : 16 * side)));
    most_blocks_ = wanted.blocks;
    if (all <= room_.shared) return;

    room_.spilled = round_up(fits ? all - solver : all, 2);
    const index_t affordable = std::max<index_t>(
        spill_bytes / index_t{sizeof(real)} / room_.spilled / per_block, device.multiprocessors);
    most_blocks_ = std::min({wanted.blocks, resident * device.multiprocessors, affordable});
    scratch_ = layout.reserve<real>(capped_product(most_blocks_ * per_block, room_.spilled));
  }

  template <class Kernel, class... Arguments>
  void launch(const gpu::queue& queue, Kernel* kernel, index_t count,
              const Arguments&... arguments) const {
    gpu::launch_shape shape = team_launch(count, room_.team_size);
    shape.blocks = std::min(shape.blocks, most_blocks_);
    shape.shared_bytes = shape.threads / room_.team_size * room_.shared * index_t{sizeof(real)};
    team_room room = room_;
    room.scratch = queue(scratch_);
    queue.launch(kernel, shape, room, arguments...);
  }

 private:
  static constexpr index_t block_overhead_bytes = 2048;  // the system's, and the reductions'
  static constexpr index_t spill_bytes = index_t{192} << 20;

  team_room room_;
  index_t most_blocks_ = 0;
  slot<real> scratch_;
};

}  // namespace gradkern::detail::spd::device
