// The arguments of a data kernel, but for its epilogue's: which tiles a block takes, and where
// their sources and targets lie.
#pragma once

#include "gradkern/cuda/conv/wgmma/data_program.cuh"
#include "gradkern/cuda/conv/wgmma/patch_source.cuh"

namespace gradkern::detail::gpu::wgmma {

/// The first position of a box, counted in the targets of one phase.
struct box_origin {
  int at[4];
};

/// Tiles are numbered with the batch outermost.
struct tile_grid {
  template <bool Marches>
  __device__ __forceinline__ box_origin origin(int tile) const {
    box_origin found{};
#pragma unroll
    for (int i = 3; i >= 0; --i) {
      int number = i > 0 ? counts[i].peel(tile) : tile;
      const int residue = Marches && i > 0 ? residues[i].peel(number) : 0;
      found.at[i] = number * pitch[i] + residue;
    }
    return found;
  }
  __device__ __forceinline__ void march(box_origin& box, int by_planes) const {
#pragma unroll
    for (int i = 1; i < 4; ++i) box.at[i] += by_planes * march_step[i];
  }

  int tiles = 0;
  divisor planes;
  divisor counts[4];
  divisor residues[4];  // a march along a dilated axis visits one residue of the dilation
  int pitch[4]{}, march_step[4]{};
};

/// Finds the position in its box that a row of a fragment stands for.
struct row_map {
  /// Calls `visit(axis, coordinate)` for each axis, and returns false if the row is to be dropped.
  template <class Visit>
  __device__ __forceinline__ bool locate(int group, int row, const Visit& visit) const {
    int cell = first_cells[group] + row / 8 * octet_pitch + row % 8;
    bool inside = true;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int at = i < 3 ? cells[i].peel(cell) : cell;
      inside = inside && at < positions[i];
      visit(axes[i], at);
    }
    return inside;
  }

  int first_cells[max_data_groups]{};
  int octet_pitch = 0;
  // These go through the patch's axes from the innermost.
  divisor cells[3];
  int positions[4]{}, axes[4]{};
};

/// What sets a block's work apart.
struct block_work {
  int first_tile;
  int column_block, slice;
  int first_phase, end_phase;
  int first_step, end_step;  // of the source's channels
};

struct data_job {
  __device__ __forceinline__ block_work own_work() const {
    int rest = static_cast<int>(blockIdx.x);
    const int column_block = column_blocks.peel(rest);
    const int phase = phase_sets.peel(rest);
    const int slice = slices.peel(rest);
    return {rest,
            column_block,
            slice,
            phase,
            phase + block_phases,
            slice * slice_steps,
            min((slice + 1) * slice_steps, steps)};
  }

  patch_source source;
  const char* packed = nullptr;
  tile_grid grid;
  row_map rows;
  int source_strides[4]{};
  divisor column_blocks, phase_sets, slices;
  int blocks_of_kind = 0, block_phases = 0;
  int groups = 0;
  int all_taps = 0;
  int steps = 0, slice_steps = 0, chunk_steps = 0;
  bool resident = false, takes_turns = false;
  ring_layout patches, weights;
  descriptor fragments[max_data_groups];  // in a patch at address 0
  data_program program;
};

/// All of a job but its `source` and its `packed` weights.
inline data_job describe_job(const layer_outline& o, const data_tiling& tiling,
                             const data_program& program) {
  const data_box& box = tiling.box;
  data_job job;
  job.grid.tiles = static_cast<int>(tiling.tiles(o));
  job.grid.planes = tiling.planes();
  for (std::size_t i = 0; i < 4; ++i) {
    const auto dilation = static_cast<int>(o.strides[i].per_tap);
    const bool marches = i == tiling.march && i != no_axis;
    job.grid.counts[i] = tiling.tile_counts(o)[i];
    job.grid.residues[i] = marches ? dilation : 1;
    job.grid.pitch[i] = marches ? tiling.segment * dilation : box.positions[i];
    job.grid.march_step[i] = marches ? dilation : 0;
    job.source_strides[i] = static_cast<int>(o.strides[i].per_target);

    const std::size_t axis = box.patch.order[i];
    if (i < 3) job.rows.cells[i] = box.patch.axes[axis].cells;
    job.rows.positions[i] = box.positions[axis];
    job.rows.axes[i] = static_cast<int>(axis);
  }
  job.rows.octet_pitch = box.octet_pitch();
  for (int group = 0; group < box.groups; ++group) {
    job.rows.first_cells[group] = box.first_cell(group);
    job.fragments[group] = descriptor(box.first_cell(group) * tiling.cell_bytes, 16,
                                      box.octet_pitch() * tiling.cell_bytes, tiling.cell_bytes);
  }
  job.column_blocks = tiling.column_blocks(o);
  job.phase_sets = tiling.phase_sets(o);
  job.slices = tiling.slices(o);
  job.blocks_of_kind = static_cast<int>(tiling.blocks_of_kind(o));
  job.block_phases = o.phases / tiling.phase_sets(o);
  job.groups = box.groups;
  job.all_taps = tiling.all_taps(o);
  job.steps = data_tiling::steps(o);
  job.slice_steps = tiling.slice_chunks * tiling.chunk_steps();
  job.chunk_steps = tiling.chunk_steps();
  job.takes_turns = tiling.takes_turns();
  job.resident = tiling.resident;
  job.patches = tiling.patches;
  job.weights = tiling.weights;
  job.program = program;
  return job;
}

}  // namespace gradkern::detail::gpu::wgmma
