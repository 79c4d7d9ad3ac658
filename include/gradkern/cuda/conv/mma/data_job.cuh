// What a gather's kernel is told, and how a block finds its share of that and its stages.
#pragma once

#include <cstdint>

#include "gradkern/cuda/conv/mma/data_slices.cuh"
#include "gradkern/cuda/conv/mma/data_writer.cuh"
#include "gradkern/cuda/conv/mma/pack.cuh"
#include "gradkern/cuda/conv/mma/patch_reader.cuh"

namespace gradkern::detail::gpu {

inline constexpr int most_stage_steps = 32;
inline constexpr int phases_per_launch = 4;  // along each axis

/// Byte offsets in a block's shared memory, which starts with its spots.
struct gather_memory {
  int rows, stages, stage_bytes, patch_bytes, sums, bytes;
};

template <class T>
struct gather_job {
  patch_reader<T> source;
  gather_writer<T> target;
  const weight_piece* weights = nullptr;
  gather_memory memory{};
  phase phases[4][phases_per_launch]{};  // the batch is an axis with one phase of one tap
  interval source_cells[4]{};            // outside which a tap meets only padding
  gather_slices<accumulator_t<T>> slices{};
  divisor channel_blocks{}, phase_counts[4]{}, boxes[4]{};  // the digits of a block's number
  divisor box[4]{};
  divisor channel_warps{}, stages_per_run{};
  int kernel[4]{}, run[4]{};
  int steps = 0, stage_steps = 0;  // of source channels
  int positions = 0;               // of the warps, which the box may not fill
  int step_pieces = 0;             // of the weights for one step and tap
};

/// The part of a job that one block does.
struct gather_share {
  struct {
    index_t target, target_step, source, source_per_tap;
    int targets, first_tap, tap_step, taps, runs;
  } axes[4];
  index_t group;
  int channel_block, slice;
};

/// Four threads find an axis each. Taps that meet only padding are left out.
template <class T>
__device__ __forceinline__ void find_share(const gather_job<T>& job, gather_share& share) {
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
  share.axes[own] = {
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
    share.group = rest;
    share.channel_block = channel_block;
    share.slice = slice;
  }
}

/// One stage of a block. Its steps are those of channels, by the taps along each axis.
struct gather_stage {
  patch_window window;
  const weight_piece* weights;
  int steps;  // 0 after the last stage

  std::uint8_t taps[3];
  std::uint16_t reciprocals[3];  // 1024 over each count of taps, to divide by
};

/// Steps of channels come first, then runs of taps.
template <class T>
__device__ __forceinline__ gather_stage describe_stage(const gather_job<T>& job,
                                                       const gather_share& share, int number) {
  gather_stage stage{};
  const int first_stage = share.slice * static_cast<int>(job.stages_per_run.value());
  const int step = (first_stage + job.stages_per_run.peel(number)) * job.stage_steps;
  stage.steps = max(min(job.stage_steps, job.steps - step), 0);
  index_t origin[4]{share.axes[0].source};
  index_t first = 0;
  index_t inside = 1;
#pragma unroll
  for (int axis = 3; axis > 0; --axis) {
    const auto& along = share.axes[axis];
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
  first += ((share.group * job.channel_blocks.value() + share.channel_block) * job.steps + step) *
           inside;
  stage.weights = job.weights + first * job.step_pieces;
  stage.window = job.source.window(origin, share.group, step * step_depth<T>);
  return stage;
}

}  // namespace gradkern::detail::gpu
