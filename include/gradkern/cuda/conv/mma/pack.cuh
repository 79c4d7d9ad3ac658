// Packs the weights of a data pass as fragments A, so that a stage copies them in whole packets and
// a lane reads each part of a fragment in one load. Their order is [group, block of target
// channels, step of source channels, tap, fragment, part, lane]. One packing serves every phase.
#pragma once

#include "gradkern/cuda/conv/direct_sum.cuh"
#include "gradkern/cuda/conv/mma/data_preparation.cuh"

namespace gradkern::detail::gpu::mma {

using weight_packet = packet<unsigned, 4>;

template <class T>
struct pack_job {
  pack_job(const conv_data_problem<T>& p, const data_preparation& preparation, int block_channels)
      : inputs(p),
        fragments(block_channels / fragment_rows),
        channel_steps(
            ceil_div(std::max<index_t>(preparation.source_fold.channels(), 1), step_depth<T>)),
        blocks(ceil_div(preparation.target_channels, block_channels)),
        real_sources(std::max<index_t>(preparation.source_fold.real, 1)),
        real_targets(p.target_channels()),
        sources(preparation.source_fold.channels()),
        targets(preparation.target_channels),
        lanes(capped_product(p.groups * blocks.value() * fragments.value(),
                             channel_steps.value() * warp_size)) {
    if (const index_t step = preparation.folded_phases[2].taps.step;
        preparation.source_fold.taps > 1) {
      width_taps = {preparation.width_taps.first * step, preparation.width_taps.step * step};
    }
    for (std::size_t axis = 0; axis < 3; ++axis) {
      kernel[axis] = preparation.kernel(axis);
      folds[axis] = preparation.folded_phases[axis];
      lanes = capped_product(lanes, preparation.kernel(axis));
    }
  }

  /// One lane's weights for one target channel, from the source channel `first` on. Channels and
  /// taps are those of the `data_preparation`, and any that the real kernel lacks give zeros.
  __device__ word_pair read(index_t group, int target, int first,
                            const int (&folded_tap)[3]) const {
    bool exists = target < targets;
    index_t tap[3];
    const int real_target = real_targets.peel(target);
#pragma unroll
    for (int axis = 2; axis >= 0; --axis)
      tap[axis] = folds[axis].real_tap(folded_tap[axis], folds[axis].phases.peel(target));
    const auto inside = [&](int axis, index_t at) {
      return interval{0, inputs.axes[axis].kernel}.contains(at);
    };
    exists = exists && inside(0, tap[0]) && inside(1, tap[1]);
    const T* const row =
        inputs.weights.at(real_target, 0, tap[0], tap[1], 0) + group * inputs.group_stride;

    packet<T, sizeof(word_pair) / sizeof(T)> values{};
#pragma unroll
    for (int i = 0; i < static_cast<int>(sizeof(word_pair) / sizeof(T)); ++i) {
      int fold = first + i;
      const int real_source = real_sources.peel(fold);
      const index_t w = tap[2] + width_taps[fold];
      if (!exists || first + i >= sources || !inside(2, w)) continue;
      values[i] = row[real_source * inputs.weights.strides[1] + w * inputs.weights.strides[4]];
    }
    return bit_cast<word_pair>(values);
  }

  data_inputs<T> inputs;
  divisor fragments, channel_steps, blocks, kernel[3], real_sources, real_targets;
  phase_fold folds[3];
  progression width_taps{0, 0};  // what the `channel_fold` adds to the real tap
  index_t sources, targets;
  index_t lanes;  // of all fragments
};

template <class Math, class T = typename Math::element>
__global__ void pack_weights(const __grid_constant__ pack_job<T> job, weight_packet* packed) {
  for (index_t i = grid_index(); i < job.lanes; i += grid_size()) {
    const int lane = static_cast<int>(i % warp_size);
    index_t group = i / warp_size;
    const auto next = [&](const divisor& radix) { return static_cast<int>(radix.peel(group)); };
    const int fragment = next(job.fragments);
    int tap[3];
    for (int axis = 2; axis >= 0; --axis) tap[axis] = next(job.kernel[axis]);
    const int source = next(job.channel_steps) * step_depth<T> + lane % 4 * (step_depth<T> / 4);
    const int first_fragment = next(job.blocks) * static_cast<int>(job.fragments.value());
    const int target = (first_fragment + fragment) * fragment_rows + lane / 4;
    const auto weights = Math::make_a(job.read(group, target, source, tap),
                                      job.read(group, target + fragment_rows / 2, source, tap));
    for (int part = 0; part < Math::parts; ++part) {
      packed[(i - lane) * Math::parts + part * warp_size + lane] = weights.parts[part];
    }
  }
}

}  // namespace gradkern::detail::gpu::mma
