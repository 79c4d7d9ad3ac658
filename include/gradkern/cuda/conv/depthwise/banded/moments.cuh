// The moments of a banded data pass. Each lane sums its own results from step to step, and the warp
// joins them only where a sample or the block's run ends.
#pragma once

#include "gradkern/cuda/conv/depthwise/banded/lane_values.cuh"
#include "gradkern/cuda/conv/fused_steps.cuh"

namespace gradkern::detail::gpu::depthwise::banded {

/// Where the blocks leave their parts. Each run that overlaps a sample gives one for each column of
/// tiles and each cell of a word. If the moments span the batch, all of it counts as one sample.
struct moment_parts {
  norms::part_table<norms::part_moments<float>> table;
  int sample_steps = 0;
  int sample_runs = 0;  // the most that overlap a sample. The fewest are one less

  static index_t steps_of_sample(const step_grid& grid, bool spans_batch) {
    return spans_batch ? grid.steps : grid.down.value() * grid.tile_steps.value();
  }

  moment_parts(const step_grid& grid, bool spans_batch)
      : sample_steps(static_cast<int>(steps_of_sample(grid, spans_batch))),
        sample_runs(ceil_div_int(sample_steps - 1, grid.run_steps) + 1) {}

  norms::part_counts counts(const step_grid& grid, const sheet_window& win,
                            index_t channels) const {
    return {grid.steps / sample_steps, channels,
            sample_runs * grid.across.value() * (2 / win.sheet_channels())};
  }
};

class running_moments {
 public:
  __device__ __forceinline__ running_moments(const moment_parts& parts, const block_work& work) {
    const int begin = work.first + work.warm_up;
    sample_ = begin / parts.sample_steps;
    end_ = min((sample_ + 1) * parts.sample_steps - work.first, work.steps);
  }

  /// Takes the results of `mask`, which are as stored.
  __device__ __forceinline__ void add(const lane_values& results, unsigned mask) {
#pragma unroll
    for (int cell = 0; cell < 2; ++cell) {
      if (counts_[cell] == 0) sums_[cell].origin = results.values[cell];
      counts_[cell] += __popc(mask & 0x5555U << cell);
    }
#pragma unroll
    for (int i = 0; i < lane_values::count; ++i) {
      if ((mask & 1U << i) != 0) sums_[i % 2].add(results.values[i]);
    }
  }

  /// The whole warp calls this after each step. It writes the parts that end there.
  __device__ __forceinline__ void end_step(int step, const moment_parts& parts,
                                           const step_grid& grid, const sheet_window& win,
                                           const block_work& work) {
    if (step + 1 != end_) [[likely]]
      return;
    const int sample_begin = sample_ * parts.sample_steps;
    const int run = (work.first + step) / grid.run_steps - sample_begin / grid.run_steps;
    const bool ends_sample = work.first + end_ == sample_begin + parts.sample_steps;
#pragma unroll
    for (int cell = 0; cell < 2; ++cell) {
      const norms::part_moments<float> part =
          joined(sums_[cell], static_cast<float>(counts_[cell]));
      const auto place = [&](int of_run) -> norms::part_moments<float>& {
        const int number = of_run * as_int(grid.across) + work.tile_column;
        return parts.table.at(sample_, win.channel_of(work.own_sheet, cell),
                              win.interleaved ? number : 2 * number + cell);
      };
      if (lane_index() == 0) place(run) = part;
      if (lane_index() == 0 && ends_sample && run + 1 < parts.sample_runs) place(run + 1) = {};
      sums_[cell] = {};
      counts_[cell] = 0;
    }
    ++sample_;
    end_ = min(end_ + parts.sample_steps, work.steps);
  }

 private:
  /// The moments of all the lanes' cells. The first lane has some if any has.
  static __device__ __forceinline__ norms::part_moments<float> joined(
      const norms::deviation_sums<float>& sums, float count) {
    const norms::part_moments<float> own = sums.moments(count);
    const float all = warp_reduce(count);
    const float origin = __shfl_sync(whole_warp, own.origin, 0);
    const float gap = count == 0 ? 0 : own.origin - origin + own.offset;
    const float offset = warp_reduce(count * gap) / max(all, 1.0F);
    return {all, origin, offset,
            warp_reduce(own.squares + count * (gap - offset) * (gap - offset))};
  }

  norms::deviation_sums<float> sums_[2];  // by the cell of a word
  int counts_[2]{};
  int sample_, end_;  // the parts under way are of this sample, and end before this step
};

}  // namespace gradkern::detail::gpu::depthwise::banded
