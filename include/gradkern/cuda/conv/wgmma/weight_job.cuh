// The arguments of a weight kernel: which boxes and weights a block takes, and where each step and
// each atom lies in a stage.
#pragma once

#include "gradkern/cuda/conv/wgmma/patch_source.cuh"
#include "gradkern/cuda/conv/wgmma/weight_tiling.cuh"
#include "gradkern/ops/conv/phase.hpp"

namespace gradkern::detail::gpu::wgmma {

/// An atom of x, or a patch by its first atom. Both count from the block's first channel and tap.
struct atom_entry {
  int channel;
  int tap[3];
};

/// Where a step's first octet lies in a patch of each tensor, in packets.
struct step_entry {
  std::uint16_t x, y;
};

/// The weights that a block sums, and its first box.
struct block_weights {
  int portion;
  int x_channel, y_channel;
  int tap[3];
};

struct weight_job {
  __device__ __forceinline__ block_weights own_weights() const {
    block_weights own{};
    int rest = static_cast<int>(blockIdx.x);
#pragma unroll
    for (int i = 2; i >= 0; --i) own.tap[i] = runs[i].peel(rest) * run[i];
    own.x_channel = x_blocks.peel(rest) * x_channels;
    own.y_channel = y_blocks.peel(rest) * y_channels;
    own.portion = rest;
    return own;
  }

  patch_source x, y;
  ring_layout stages;
  int groups = 0;

  // The blocks' kinds.
  divisor runs[3], x_blocks, y_blocks;
  int run[3]{};
  int x_channels = 0, y_channels = 0;

  // The boxes. Position p meets x at `p * stride + tap * dilation + x_start`, and dy at `p +
  // y_start`.
  int boxes = 0, portions = 0;
  divisor box_counts[4];
  int box[4]{};
  int stride[3]{}, dilation[3]{}, x_start[3]{}, y_start[3]{};

  // A stage.
  int x_patches = 0, x_slot_bytes = 0, y_patches = 0, y_slot_bytes = 0, y_offset = 0;
  divisor y_chunks;  // `y_patches`
  int y_patch_channels = 0;
  atom_entry patches[max_atoms]{};
  descriptor fragments[max_weight_groups], columns;  // in a stage at address 0
  int atom_starts[max_atoms]{}, x_octet_pitch = 0;   // what `fragments` say, for TF32
  int steps = 0;
  step_entry step_starts[max_box_steps]{};

  // The shares, as [portion, `y_count` channels of dy, tap, `x_pitch` channels of x].
  float* shares = nullptr;
  // If set, it takes the place of the only share, and each warp says whether its sums need repair.
  void* dw = nullptr;
  unsigned char* needs_repair = nullptr;
  index_t share_size = 0;
  int x_pitch = 0, y_count = 0;
  int kernel[3]{};
  int atom_count = 0, x_atom_channels = 0;
  atom_entry atoms[max_atoms]{};
  int stack_step = 0;  // from one stacked tap's number to the next's, or 0
};

/// Fills in all of a job but its tensors and shares.
class weight_job_builder {
 public:
  weight_job_builder(const window& win, const layer_outline& o, const weight_tiling& tiling)
      : tiling_(tiling) {
    job.stages = tiling.stages;
    job.groups = tiling.groups();
    job.x_blocks = ceil_div(o.source_channels, tiling.x_channels());
    job.y_blocks = ceil_div(o.target_channels, tiling.y_channels());
    job.x_channels = tiling.x_channels();
    job.y_channels = tiling.y_channels();
    job.boxes = static_cast<int>(cover(tiling.extent(o), tiling.box));
    job.portions = static_cast<int>(tiling.portions);
    for (std::size_t i = 0; i < 4; ++i) {
      job.box_counts[i] = ceil_div(tiling.extent(o)[i], tiling.box[i]);
      job.box[i] = tiling.box[i];
    }
    for (std::size_t i = 0; i < 3; ++i) add_axis(win, i, tiling.taps(o)[i + 1]);
    add_patches();
    add_atoms();
    add_steps();
  }

  weight_job job;

 private:
  void add_axis(const window& win, std::size_t i, index_t taps) {
    const window_axis& axis = win.axes[i];
    job.run[i] = tiling_.run[i + 1];
    job.runs[i] = ceil_div(taps, job.run[i]);
    job.kernel[i] = static_cast<int>(axis.kernel);
    job.stride[i] = static_cast<int>(axis.stride);
    job.dilation[i] = static_cast<int>(axis.dilation);
    if (i + 1 != tiling_.stack) {
      job.x_start[i] = static_cast<int>(axis.input_at(0, 0));
      return;
    }
    // The last tap meets the earliest dy.
    job.y_start[i] = static_cast<int>(-axis.input_at(0, stacked_taps - 1));
    job.stack_step = static_cast<int>(tap_number(win, i == 0, i == 1, i == 2));
  }

  ndhw<int> patch_counts() const {
    return {tiling_.x_chunks, tiling_.x.axes[1].patches, tiling_.x.axes[2].patches,
            tiling_.x.axes[3].patches};
  }
  atom_entry entry_of(const ndhw<int>& at) const {
    return {at[0] * tiling_.x_atom_channels(), {at[1], at[2], at[3]}};
  }

  void add_patches() {
    job.x_patches = tiling_.x_patches();
    job.x_slot_bytes = tiling_.x.slot_bytes(tiling_.x_cell_bytes);
    job.y_chunks = job.y_patches = tiling_.y_chunks();
    job.y_patch_channels = job.y_channels / job.y_patches;
    job.y_slot_bytes = tiling_.y.slot_bytes(tiling_.y_cell_bytes());
    job.y_offset = tiling_.y_offset();
    for (int i = 0; i < job.x_patches; ++i)
      job.patches[i] = entry_of(coordinates_of(i, patch_counts()));
  }

  /// In bytes, from a step's first octet to its second.
  int octet_pitch(const patch_shape& patch, int cell_bytes) const {
    return cell_bytes * (tiling_.box[patch.order[0]] == 8 ? patch.pitch(patch.order[1]) : 8);
  }

  /// A descriptor's pitches cannot be negative, so atoms pair up in the order of their addresses.
  void add_atoms() {
    const ndhw<int> counts{tiling_.x_chunks, tiling_.run[1], tiling_.run[2], tiling_.run[3]};
    std::vector<std::pair<int, atom_entry>> placed;
    for (int i = 0; i < tiling_.atoms(); ++i) {
      const ndhw<int> at = coordinates_of(i, counts);
      ndhw<int> cell{};
      int patch = at[0];
      for (std::size_t axis = 1; axis < 4; ++axis) {
        const patch_axis& along = tiling_.x.axes[axis];
        patch = patch * along.patches + at[axis] % along.patches;
        cell[axis] = along.first_cell(at[axis]);
      }
      placed.emplace_back(patch * job.x_slot_bytes + tiling_.x.cell_at(cell) * tiling_.x_cell_bytes,
                          entry_of(at));
    }
    std::ranges::sort(placed, {}, [](const auto& each) { return each.first; });
    job.atom_count = tiling_.atoms();
    job.x_atom_channels = tiling_.x_atom_channels();
    job.x_octet_pitch = octet_pitch(tiling_.x, tiling_.x_cell_bytes);
    const auto each = static_cast<std::size_t>(tiling_.atoms_per_fragment());
    for (std::size_t i = 0; i < placed.size(); ++i) {
      job.atoms[i] = placed[i].second;
      job.atom_starts[i] = placed[i].first;
      if (i % each != 0) continue;
      const int last = placed[std::min(i + each, placed.size()) - 1].first;
      job.fragments[i / each] = descriptor(placed[i].first, last - placed[i].first,
                                           job.x_octet_pitch, tiling_.x_cell_bytes);
    }
  }

  void add_steps() {
    const int y_bytes = tiling_.y_cell_bytes();
    const std::size_t stack = tiling_.stack;
    const int atom_pitch = stack == no_axis
                               ? job.y_slot_bytes
                               : job.dilation[stack - 1] * tiling_.y.pitch(stack) * y_bytes;
    job.columns = descriptor(job.y_offset, atom_pitch, octet_pitch(tiling_.y, y_bytes), y_bytes);
    job.steps = tiling_.steps();
    for (int i = 0; i < job.steps; ++i) {
      const ndhw<int> at = coordinates_of(i * step_positions, tiling_.box, tiling_.x.order);
      job.step_starts[i] = {
          static_cast<std::uint16_t>(tiling_.x.cell_at(at) * tiling_.x_cell_bytes / 16),
          static_cast<std::uint16_t>(tiling_.y.cell_at(at) * y_bytes / 16)};
    }
  }

  const weight_tiling& tiling_;
};

}  // namespace gradkern::detail::gpu::wgmma
