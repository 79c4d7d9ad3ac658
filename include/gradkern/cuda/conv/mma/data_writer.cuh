// Takes a block's sums from shared memory to the target, along whichever axis is contiguous there.
#pragma once

#include <algorithm>

#include "gradkern/cuda/conv/direct_sum.cuh"
#include "gradkern/cuda/conv/mma/data_preparation.cuh"

namespace gradkern::detail::gpu::mma {

/// One position of a block's box.
struct alignas(16) output_position {
  index_t offset;    // in the target
  unsigned inside;   // a byte for each axis, with a bit for each folded phase that is in the target
  int patch_offset;  // in the patch
};

template <class T>
class data_writer {
  using sum = accumulator_t<T>;

 public:
  /// A thread takes so many channels at a time.
  static constexpr int quad = 4;

  /// The sums lie by position, this far apart, which spreads both their writes and their reads
  /// over the banks.
  GRADKERN_HOST_DEVICE static constexpr int pitch(int channels) { return channels + quad; }

  data_writer(const conv_data_problem<T>& p, const data_preparation& preparation,
              int block_channels, int threads)
      : inputs_(p),
        target_(p.target),
        bias_(p.bias),
        bias_stride_(p.bias_stride),
        low_(static_cast<sum>(p.clamp.min)),
        high_(static_cast<sum>(p.clamp.max)),
        real_channels_(p.target_channels()),
        folds_{preparation.folded_phases[0], preparation.folded_phases[1],
               preparation.folded_phases[2]},
        channels_(static_cast<int>(preparation.target_channels)),
        block_channels_(block_channels),
        channels_inside_(p.target.strides[1] == 1),
        in_packets_(channels_ == p.target_channels() && channels_ % quad == 0 &&
                    holds_packets(p.target, 1, quad)),
        accumulate_(p.accumulate),
        is_plain_(!p.accumulate && p.clamp == clamp_range{}) {
    const int across = channels_inside_ ? block_channels / quad : warp_size;
    across_ = across;
    down_ = threads / across;
  }

  /// The spot of the target at `cell`: n, d, h and w of the `gather_form`.
  __device__ output_position locate(const index_t (&cell)[4]) const {
    output_position found{cell[0] * target_.strides[0], 0, 0};
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      const index_t first = real_cell(axis, cell[axis + 1], 0);
      const interval phases =
          intersect({-first, target_.sizes[axis + 2] - first}, {0, phase_fold::most});
      found.offset += first * target_.strides[axis + 2];
      found.inside |= ((1U << phases.size()) - 1) << (phases.begin + phase_fold::most * axis);
    }
    return found;
  }

  /// Computes again each sum that is not finite. `find(position, cell)` gives what `locate` was
  /// given.
  template <class FindTarget>
  __device__ __noinline__ void repair(sum* sums, const output_position* outputs, int positions,
                                      index_t group, int first_channel,
                                      FindTarget find_target) const {
    for (int i = thread_index(); i < positions * block_channels_; i += block_size()) {
      const int position = i % positions;
      sum& value = sums[position * pitch(block_channels_) + i / positions];
      int phase = first_channel + i / positions;
      if (isfinite(value) || !describe(group, phase).exists(outputs[position])) continue;
      const int real = real_channels_.peel(phase);
      index_t cell[4];
      find_target(position, cell);
      for (int axis = 2; axis >= 0; --axis) {
        cell[axis + 1] = real_cell(axis, cell[axis + 1], folds_[axis].phases.peel(phase));
      }
      value = inputs_.direct_sum(group, real, cell);
    }
  }

  __device__ __forceinline__ void write(const sum* sums, const output_position* outputs,
                                        int positions, index_t group, int first_channel) const {
    int row = thread_index();
    const int column = across_.peel(row);
    const int across = static_cast<int>(across_.value());
    const int channel_step = quad * (channels_inside_ ? across : down_);
    const int position_step = channels_inside_ ? down_ : across;
    const int count = min(block_channels_, channels_ - first_channel);
    for (int c = quad * (channels_inside_ ? column : row); c < count; c += channel_step) {
      const auto for_each_position = [&](const auto& store) {
        constexpr int batch = 2;
        const int first = channels_inside_ ? row : column;
        const int step = position_step * pitch(block_channels_);
        const sum* next = sums + first * pitch(block_channels_) + c;
#pragma unroll 1
        for (int p = first; p < positions; p += batch * position_step, next += batch * step) {
          const bool both = p + position_step < positions;
          const output_position at[batch]{outputs[p], outputs[both ? p + position_step : p]};
          const packet<sum, quad> values[batch]{load_packet<quad>(next),
                                                load_packet<quad>(both ? next + step : next)};
          store(values[0], at[0]);
          if (both) store(values[1], at[1]);
        }
      };
      in_packets_ ? write_packets(group, first_channel + c, for_each_position)
                  : write_elements(group, first_channel + c, for_each_position);
    }
  }

 private:
  struct lane_channel {
    T* cell;         // at a spot of offset 0
    unsigned needs;  // of `spot::inside`
    sum bias;

    __device__ bool exists(const output_position& at) const { return (at.inside & needs) == needs; }
  };

  __device__ index_t real_cell(int axis, index_t cell, int phase) const {
    return cell * folds_[axis].phases.value() + phase - folds_[axis].shift;
  }

  __device__ sum bias_of(index_t channel) const {
    return bias_ ? widen(bias_[channel * bias_stride_]) : 0;
  }

  __device__ __forceinline__ lane_channel describe(index_t group, int channel) const {
    if (channel >= channels_) return {nullptr, ~0U, 0};
    const index_t real = group * real_channels_.value() + real_channels_.peel(channel);
    lane_channel own{target_.data + real * target_.strides[1], 0, bias_of(real)};
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      const int phase = folds_[axis].phases.peel(channel);
      own.cell += phase * target_.strides[axis + 2];
      own.needs |= 1U << (phase + phase_fold::most * axis);
    }
    return own;
  }

  __device__ __forceinline__ sum clamped(sum value) const {
    value = value < low_ ? low_ : value;
    return value > high_ ? high_ : value;
  }

  template <class ForEachPosition>
  __device__ __forceinline__ void write_packets(index_t group, int channel,
                                                const ForEachPosition& for_each_position) const {
    const index_t real = group * channels_ + channel;
    T* const first = target_.data + real;
    sum bias[quad];
#pragma unroll
    for (int i = 0; i < quad; ++i) bias[i] = bias_of(real + i);
    const auto store = [&](const packet<sum, quad>& values, const output_position& at,
                           const auto& finish) {
      packet<T, quad> out;
#pragma unroll
      for (int i = 0; i < quad; ++i) out[i] = narrow<T>(finish(values[i] + bias[i], i));
      if (at.inside != 0) store_packet(first + at.offset, out);
    };
    if (is_plain_) {
      return for_each_position([&](const packet<sum, quad>& values, const output_position& at) {
        store(values, at, [](sum value, int) { return value; });
      });
    }
    for_each_position([&](const packet<sum, quad>& values, const output_position& at) {
      const auto old =
          accumulate_ && at.inside != 0 ? load_packet<quad>(first + at.offset) : packet<T, quad>{};
      store(values, at, [&](sum value, int i) { return clamped(value + widen(old[i])); });
    });
  }

  template <class ForEachPosition>
  __device__ __forceinline__ void write_elements(index_t group, int channel,
                                                 const ForEachPosition& for_each_position) const {
    lane_channel own[quad];
#pragma unroll
    for (int i = 0; i < quad; ++i) own[i] = describe(group, channel + i);
    for_each_position([&](const packet<sum, quad>& values, const output_position& at) {
#pragma unroll
      for (int i = 0; i < quad; ++i) {
        T* const out = own[i].cell + at.offset;
        const bool exists = own[i].exists(at);
        const sum old = accumulate_ && exists ? widen(*out) : 0;
        const T result = narrow<T>(clamped(values[i] + own[i].bias + old));
        if (exists) *out = result;
      }
    });
  }

  data_inputs<T> inputs_;
  strided<T> target_;
  const T* bias_;
  index_t bias_stride_;
  sum low_, high_;
  divisor real_channels_;
  phase_fold folds_[3];
  int channels_, block_channels_;
  divisor across_;  // threads along the contiguous axis
  int down_ = 0;    // and along the other
  bool channels_inside_, in_packets_, accumulate_, is_plain_;
};

}  // namespace gradkern::detail::gpu::mma
