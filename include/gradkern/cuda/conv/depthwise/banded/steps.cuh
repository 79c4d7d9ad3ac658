// How the banded kernels divide a pass among blocks, and a block's part into steps.
#pragma once

#include "gradkern/cuda/conv/depthwise/banded/pass.cuh"
#include "gradkern/cuda/queue.cuh"

namespace gradkern::detail::gpu::depthwise::banded {

/// A block takes a *slab* of neighbouring sheets, and each of its warps multiplies one. Eight
/// interleaved sheets fill a 32-byte sector.
inline constexpr int slab_sheets = 8;
inline constexpr int block_threads = slab_sheets * warp_size;

// Unsigned division, which takes one instruction.
__device__ __forceinline__ int lane_index() {
  return static_cast<int>(threadIdx.x % warp_size);
}
__device__ __forceinline__ int warp_index() {
  return static_cast<int>(threadIdx.x / warp_size);
}

// A *tile* of targets is some *fragments* side by side, each the result of a product on the tensor
// cores.
inline constexpr int fragment_cells = 8, fragment_words = fragment_cells / 2;
inline constexpr int tile_fragments = 4, tile_rows = 16;
inline constexpr int tile_cells = tile_fragments * fragment_cells, tile_words = tile_cells / 2;

/// What a kernel is compiled for: a window of `PlaneTaps` x `RowTaps` rows of taps, each of which
/// takes `Products` products for a fragment.
template <int PlaneTaps, int RowTaps, int Products, int Blocks>
struct band_shape {
  static constexpr int plane_taps = PlaneTaps, row_taps = RowTaps, products = Products;
  /// How many cells past its target a tap may reach. Each product reads 16.
  static constexpr int reach = 16 * Products - fragment_cells;
  static constexpr int source_rows = tile_rows + RowTaps - 1, source_words = tile_words + reach / 2;
  static constexpr int operands = source_words / fragment_words - 1;  // that a row of taps meets
  static constexpr int blocks = Blocks;  // that must fit one multiprocessor

  static bool fits(const sheet_window& win) {
    return win.plane_taps == PlaneTaps && win.row_taps == RowTaps && win.reach() <= reach;
  }
};

/// Where a step is: its sample, the first row of its tile of targets, and the target plane whose
/// first tap it takes. The last `plane_taps - 1` steps of a tile lie past the last target plane.
struct step_position {
  int sample, row, plane;
};

/// A block keeps to one slab and one column of tiles, and takes a *run* of *steps* through the
/// planes, then the rows of tiles, then the samples. The blocks of one run go side by side, so they
/// share their halos and cache lines in L2.
struct step_grid {
  divisor slabs, across, down, tile_steps;  // `across` and `down` count tiles
  index_t steps;
  int run_steps = 0;

  template <class Pass>
  explicit step_grid(const Pass& pass)
      : slabs(ceil_div_int(pass.sheets, slab_sheets)),
        across(ceil_div_int(pass.target.cells, tile_cells)),
        down(ceil_div_int(pass.target.rows, tile_rows)),
        tile_steps(pass.target.planes + pass.win.plane_taps - 1),
        steps(pass.samples * down.value() * tile_steps.value()) {}

  /// How many tiles all warps multiply.
  double tiles() const {
    return static_cast<double>(steps) * static_cast<double>(slab_sheets * abreast());
  }

  /// Cuts the steps into the runs that would end soonest, for a kernel with this much shared
  /// memory.
  template <class Shape>
  void choose_runs(const device_limits& device, int shared_bytes) {
    constexpr int longest = block_threads - Shape::plane_taps - 1;  // that a `step_table` holds
    constexpr int start_steps = Shape::plane_taps + 2;              // what it costs to start a run
    const index_t resident =
        index_t{device.multiprocessors} *
        std::clamp(device.multiprocessor_shared_bytes / (shared_bytes + 1024), 1, Shape::blocks);
    const index_t fewest_waves = ceil_div(abreast() * ceil_div(steps, longest), resident);
    index_t soonest = 0;
    for (index_t waves = fewest_waves; waves < fewest_waves + 4; ++waves) {
      const index_t length = ceil_div(steps, waves * resident / abreast());
      if (soonest > 0 && waves * (length + start_steps) >= soonest) continue;
      soonest = waves * (length + start_steps);
      run_steps = static_cast<int>(length);
    }
  }

  index_t abreast() const { return slabs.value() * across.value(); }
  index_t blocks() const { return abreast() * ceil_div(steps, run_steps); }

  __device__ __forceinline__ step_position at(int step) const {
    const int plane = tile_steps.peel(step);
    const int row = down.peel(step) * tile_rows;
    return {step, row, plane};
  }
};

/// The calling block's part of a `step_grid`, and the calling thread's part in moving its words.
struct block_work {
  int share;        // numbers the blocks of a slab
  int own_sheet;    // that this warp multiplies
  int tile_column;  // counts tiles
  /// The block takes `steps` steps from `first` on. The first `warm_up` of them lie before its run,
  /// and only bring planes that the run needs.
  int first, warm_up, steps;
  /// 32 threads move the words of each sheet, and this one is number `slot` of them. Neighbouring
  /// threads take words that are neighbours in global memory.
  int moved_sheet, slot;
  bool interleaved;

  __device__ __forceinline__ block_work(const step_grid& grid, const sheet_window& win)
      : share(static_cast<int>(blockIdx.x)), interleaved(win.interleaved) {
    const int first_sheet = grid.slabs.peel(share) * slab_sheets;
    own_sheet = first_sheet + warp_index();
    int run = share;
    tile_column = grid.across.peel(run);
    warm_up = min(win.plane_taps - 1, run * grid.run_steps);
    first = run * grid.run_steps - warm_up;
    steps = min(warm_up + grid.run_steps, static_cast<int>(grid.steps) - first);
    moved_sheet = interleaved ? first_sheet + thread_index() % slab_sheets : own_sheet;
    slot = interleaved ? thread_index() / slab_sheets : lane_index();
  }

  /// Waits until the copies of the threads that move a sheet show to the warp that multiplies it,
  /// and each has finished with what the other gave it a step before.
  __device__ __forceinline__ void await_tiles() const {
    await_copies<0>();
    if (interleaved) {
      __syncthreads();
    } else {
      __syncwarp();
    }
  }
};

/// A tile's place in a sheet: the offset of its first row, and the range of its rows that exist.
struct alignas(16) tile_place {
  index_t offset = 0;
  int begin = 0, end = 0;

  __device__ __forceinline__ bool exists() const { return begin < end; }
};

template <class T>
__device__ __forceinline__ tile_place place_of(const sheet_view<T>& v, const step_position& at,
                                               int rows) {
  if (!is_within(at.plane, v.planes)) return {};
  return {v.row_offset(at.sample, at.plane, at.row), max(-at.row, 0), min(v.rows - at.row, rows)};
}

/// The tiles of each step of a block, in shared memory. A thread works out one step's at the start,
/// which keeps that arithmetic out of the loop. Steps past the last have no tiles.
struct step_table {
  tile_place sources[block_threads], targets[block_threads];

  /// A data pass writes the plane that a step completes, and warms up with sources. A weight
  /// gradient reads the plane of dy that a step opens, and warms up with those.
  template <class Source, class Target>
  __device__ __forceinline__ void fill(const sheet_pass<Source, Target>& pass,
                                       const step_grid& grid, const block_work& work) {
    constexpr bool writes = !std::is_const_v<Target>;
    const sheet_window& win = pass.win;
    const int step = thread_index();
    const step_position at = grid.at(work.first + step);
    const auto counts = [&](bool warms) {
      return step < work.steps && (warms || step >= work.warm_up);
    };
    const step_position source{at.sample, at.row - win.lead.rows, at.plane - win.lead.planes};
    const step_position target{at.sample, at.row, at.plane - (writes ? win.plane_taps - 1 : 0)};
    sources[step] =
        counts(writes) ? place_of(pass.source, source, tile_rows + win.row_taps - 1) : tile_place{};
    targets[step] = counts(!writes) ? place_of(pass.target, target, tile_rows) : tile_place{};
    __syncthreads();
  }
};

}  // namespace gradkern::detail::gpu::depthwise::banded
