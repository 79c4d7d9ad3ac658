// The arguments of the weight kernel, and how a block finds its weights in them.
#pragma once

#include "gradkern/cuda/conv/mma/math.cuh"
#include "gradkern/cuda/conv/mma/patch_reader.cuh"

namespace gradkern::detail::gpu::mma {

/// Byte offsets and sizes in a block's shared arena. It holds each position's offset in the patch
/// of x, the two tables of rows, and two stages, each a patch of x and then a box of dy.
struct weight_arena {
  int x_rows_at, dy_rows_at, stages_at, stage_bytes, x_bytes, dy_bytes, bytes;
};

/// The partial sums in scratch, as [share, group, slot of dy, tap, slot of x]. Slots are channels
/// in the order of `transposed_reader::channel_in`, padded to whole fragments.
template <class S>
struct partial_sums {
  __device__ S* at(index_t share, index_t group, int y, int tap, int x) const {
    return data + (((share * groups + group) * y_slots + y) * taps + tap) * x_slots + x;
  }
  GRADKERN_HOST_DEVICE index_t share_size() const { return groups * y_slots * taps * x_slots; }

  S* data = nullptr;
  index_t groups = 0;
  int y_slots = 0, taps = 0, x_slots = 0;
};

template <class T>
struct weight_job {
  patch_reader<T> x, dy;
  partial_sums<accumulator_t<T>> sums;
  weight_arena arena{};
  window_axis axes[4]{};
  divisor x_blocks, runs[4]{}, y_blocks, groups;  // a block's digits; the rest is its portion
  divisor boxes[4]{}, box[4]{}, run[4]{};
  divisor x_fragments;  // for each tap of a block
  divisor x_warps, y_warps;
  int position_warps = 0;
  int steps = 0;  // of positions in a box, which need not fill the last step
  int warp_steps = 0;
  index_t portions = 0;
  int stages = 0, longer_portions = 0;  // the first portions have one stage more
};

/// The first channels and taps of the weights that one block owns, and which portion of the boxes
/// it sums.
struct weight_block {
  template <class T>
  __device__ weight_block(const weight_job<T>& job, int block_y_channels) {
    int rest = static_cast<int>(blockIdx.x);
    x_channel = job.x_blocks.peel(rest) * static_cast<int>(job.x_fragments.value()) * fragment_rows;
#pragma unroll
    for (int axis = 3; axis > 0; --axis) {
      tap[axis] = job.runs[axis].peel(rest) * static_cast<int>(job.run[axis].value());
    }
    y_channel = job.y_blocks.peel(rest) * block_y_channels;
    group = job.groups.peel(rest);
    portion = rest;
  }

  int x_channel, tap[4]{}, y_channel, group, portion;
};

}  // namespace gradkern::detail::gpu::mma
