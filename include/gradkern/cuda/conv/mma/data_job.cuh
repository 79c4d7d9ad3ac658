// The arguments of the data kernel, and how a block finds its box and its stages in them.
#pragma once

#include <cstdint>

#include "gradkern/cuda/conv/mma/data_fusion.cuh"
#include "gradkern/cuda/conv/mma/pack.cuh"
#include "gradkern/cuda/conv/mma/patch_reader.cuh"
#include "gradkern/cuda/conv/mma/split_k.cuh"

namespace gradkern::detail::gpu::mma {

inline constexpr int max_stage_steps = 32;   // one for each lane of a warp
inline constexpr int phases_per_launch = 4;  // along each axis

/// Byte offsets and sizes in a block's shared arena. It holds the `output_position`s, the table of
/// the patch's rows, two stages (each a patch and then its weights), and the sums.
struct data_arena {
  int rows_at, stages_at, stage_bytes, patch_bytes, sums_at, bytes;
};

template <class T>
struct data_job {
  patch_reader<T> source;
  data_writer<T> target;
  data_fusion<T> fusion;
  const weight_packet* weights = nullptr;
  data_arena arena{};
  phase phases[4][phases_per_launch]{};  // the batch is an axis with one phase of one tap
  interval source_cells[4]{};            // outside which a tap meets only padding
  split_k<accumulator_t<T>> slices{};
  divisor channel_blocks, phase_counts[4]{}, boxes[4]{};  // the digits of a block's number
  divisor box[4]{};
  divisor channel_warps, stages_per_run;
  int kernel[4]{}, run[4]{};
  int channel_steps = 0, stage_channel_steps = 0;  // of source channels: in all, and in a stage
  int positions = 0;                               // that the warps compute; the box may have fewer
  int step_packets = 0;                            // in a block's weights for one step and tap
};

/// The part of a job that one block does.
struct data_block {
  struct {
    index_t target, target_step, source, source_per_tap;
    int targets, first_tap, tap_step, taps, runs;
  } axes[4];
  index_t group;
  int channel_block, slice;
};

/// The first four threads call this, and each fills in one axis. Taps that meet only padding
/// throughout the box are left out.
template <class T>
__device__ __forceinline__ void locate_block(const data_job<T>& job, data_block& block) {
  const int own = thread_index();
  int rest = static_cast<int>(blockIdx.x);
  const int slice = job.slices.count.peel(rest);
  const int channel_block = job.channel_blocks.peel(rest);
  const auto own_digit = [&](const divisor(&radix)[4]) {
    int found = 0;
#pragma unroll
    for (int axis = 3; axis >= 0; --axis) {
      if (const int digit = radix[axis].peel(rest); axis == own) found = digit;
    }
    return found;
  };
  const phase& whole = job.phases[own][own_digit(job.phase_counts)];
  const interval box = piece(own_digit(job.boxes), job.box[own].value(), whole.targets.count);
  const interval cells = job.source_cells[own];
  const index_t reach = (box.size() - 1) * whole.source_per_target;
  const interval taps =
      steps_inside(whole.source_at(box.end - 1, 0) - cells.begin, whole.source_per_tap,
                   box.empty() ? 0 : whole.taps.count, cells.size() + reach);
  block.axes[own] = {
      whole.targets[box.begin],
      whole.targets.step,
      whole.source_at(box.begin, taps.begin),
      whole.source_per_tap,
      static_cast<int>(box.size()),
      static_cast<int>(whole.taps[taps.begin]),
      static_cast<int>(taps.size() > 1 ? whole.taps.step : 0),
      static_cast<int>(taps.size()),
      taps.size() > job.run[own] ? (static_cast<int>(taps.size()) - 1) / job.run[own] + 1 : 1};
  if (own == 0) {
    block.group = rest;
    block.channel_block = channel_block;
    block.slice = slice;
  }
}

/// One stage of a block. Here `steps` counts every pair of a step of channels and a tap.
struct data_stage {
  patch_bounds bounds;
  const weight_packet* weights;
  int steps;  // 0 after the last stage

  std::uint8_t taps[3];
  std::uint16_t reciprocals[3];  // ceil(1024 / taps), to divide by a multiplication
};

/// Describes a block's stage `number`. Stages go through the steps of source channels for one run
/// of taps, and then on to the next run.
template <class T>
__device__ __forceinline__ data_stage describe_stage(const data_job<T>& job,
                                                     const data_block& block, int number) {
  data_stage stage{};
  const int first_stage = block.slice * static_cast<int>(job.stages_per_run.value());
  const int step = (first_stage + job.stages_per_run.peel(number)) * job.stage_channel_steps;
  stage.steps = max(min(job.stage_channel_steps, job.channel_steps - step), 0);
  index_t origin[4]{block.axes[0].source};
  index_t first = 0;
  index_t inside = 1;
#pragma unroll
  for (int axis = 3; axis > 0; --axis) {
    const auto& along = block.axes[axis];
    const int tap = along.runs > 1 ? number % along.runs * job.run[axis] : 0;
    if (along.runs > 1) number /= along.runs;
    const int taps = min(job.run[axis], along.taps - tap);
    stage.taps[axis - 1] = static_cast<std::uint8_t>(taps);
    stage.reciprocals[axis - 1] =
        static_cast<std::uint16_t>(__fdividef(1023.5F, static_cast<float>(max(taps, 1))) + 1);
    stage.steps *= taps;
    origin[axis] = along.source + tap * along.source_per_tap;
    first += (along.first_tap + tap * along.tap_step) * inside;
    inside *= job.kernel[axis];
  }
  if (number > 0) stage.steps = 0;
  first += ((block.group * job.channel_blocks.value() + block.channel_block) * job.channel_steps +
            step) *
           inside;
  stage.weights = job.weights + first * job.step_packets;
  stage.bounds = job.source.bounds_at(origin, block.group, step * step_depth<T>);
  return stage;
}

}  // namespace gradkern::detail::gpu::mma
