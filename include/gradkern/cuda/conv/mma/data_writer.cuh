// Takes a block's finished sums from shared memory to the epilogue. It undoes the `phase_fold`s,
// and lays the threads along whichever axis is contiguous in the target, so that their stores
// coalesce.
#pragma once

#include "gradkern/cuda/conv/epilogue.cuh"
#include "gradkern/cuda/conv/mma/data_preparation.cuh"
#include "gradkern/cuda/conv/repair.cuh"

namespace gradkern::detail::gpu::mma {

/// Where one position of a block's box lies in the target and in the patch.
struct alignas(16) output_position {
  index_t offset;    // in the target, in elements
  unsigned inside;   // a byte for each axis, with a bit for each folded phase that is in the target
  int patch_offset;  // in bytes
};

template <class T>
class data_writer {
  using sum = accumulator_t<T>;

 public:
  /// How many neighbouring channels a thread writes at a time.
  static constexpr int quad = 4;

  /// The sums lie as [position, channel] with this pitch, which spreads both their writes and their
  /// reads over the banks.
  GRADKERN_HOST_DEVICE static constexpr int pitch(int channels) { return channels + quad; }

  data_writer(const conv_data_problem<T>& p, const data_preparation& preparation,
              int block_channels, int threads)
      : inputs_(p),
        target_(p.target),
        epilogue_(p),
        real_channels_(p.target_channels()),
        folds_{preparation.folded_phases[0], preparation.folded_phases[1],
               preparation.folded_phases[2]},
        channels_(static_cast<int>(preparation.target_channels)),
        block_channels_(block_channels),
        channels_inside_(p.target.strides[1] == 1),
        in_packets_(channels_ == p.target_channels() && channels_ % quad == 0 &&
                    holds_packets(p.target, 1, quad)) {
    const int across = channels_inside_ ? block_channels / quad : warp_size;
    across_ = across;
    down_ = threads / across;
  }

  /// The position of the target at `cell`, which is n, d, h and w of the `data_preparation`.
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

  /// Repairs the sums in shared memory. `find_target(position, cell)` gives the cell that `locate`
  /// was given for a position. It is out of line, because it seldom runs.
  template <class FindTarget>
  __device__ __noinline__ void repair(sum* sums, const output_position* outputs, int positions,
                                      index_t group, int first_channel,
                                      FindTarget find_target) const {
    const auto locate_result = [&](int i) {
      int channel = first_channel + i / positions;
      data_result result{describe(group, channel).exists(outputs[i % positions]), group};
      result.channel = real_channels_.peel(channel);  // which leaves the folded phases
      find_target(i % positions, result.position);
      for (int axis = 2; axis >= 0; --axis) {
        index_t& cell = result.position[axis + 1];
        cell = real_cell(axis, cell, folds_[axis].phases.peel(channel));
      }
      return result;
    };
    for (int i = thread_index(); i < positions * block_channels_; i += block_size()) {
      sum& value = sums[i % positions * pitch(block_channels_) + i / positions];
      value = repaired(inputs_, value, i, locate_result);
    }
  }

  /// The whole block calls this to write its sums. A thread keeps to a quad of channels while it
  /// goes through the positions, so it loads their `channel_terms` once.
  template <class FindTarget>
  __device__ __forceinline__ void write(const sum* sums, const output_position* outputs,
                                        int positions, index_t group, int first_channel,
                                        const FindTarget& find_target) const {
    const auto sample_of = [&](int position) {
      index_t cell[4];
      find_target(position, cell);
      return cell[0];
    };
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
          store(values[0], at[0], sample_of(p));
          if (both) store(values[1], at[1], sample_of(p + position_step));
        }
      };
      in_packets_ ? write_packets(group, first_channel + c, for_each_position)
                  : write_elements(group, first_channel + c, for_each_position);
    }
  }

 private:
  /// One channel of the restated pass, which is a real channel in one folded phase.
  struct lane_channel {
    T* cell;         // for a position of offset 0
    unsigned needs;  // the bits of `output_position::inside` for its phase
    channel_terms<sum, 1> terms;

    __device__ bool exists(const output_position& at) const { return (at.inside & needs) == needs; }
  };

  __device__ index_t real_cell(int axis, index_t cell, int phase) const {
    return cell * folds_[axis].phases.value() + phase - folds_[axis].shift;
  }

  __device__ __forceinline__ lane_channel describe(index_t group, int channel) const {
    if (channel >= channels_) return {nullptr, ~0U, {}};
    const index_t real = group * real_channels_.value() + real_channels_.peel(channel);
    lane_channel own{target_.data + real * target_.strides[1], 0,
                     epilogue_.template load_terms<1>(real)};
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      const int phase = folds_[axis].phases.peel(channel);
      own.cell += phase * target_.strides[axis + 2];
      own.needs |= 1U << (phase + phase_fold::most * axis);
    }
    return own;
  }

  /// For a target whose quads of channels are aligned packets.
  template <class ForEachPosition>
  __device__ __forceinline__ void write_packets(index_t group, int channel,
                                                const ForEachPosition& for_each_position) const {
    const index_t real = group * channels_ + channel;
    T* const first = target_.data + real;
    const auto terms = epilogue_.template load_terms<quad>(real);
    if (epilogue_.adds_only_bias()) {
      write_packets_with<epilogue_steps::bias_only>(first, terms, for_each_position);
    } else {
      write_packets_with<epilogue_steps::all>(first, terms, for_each_position);
    }
  }

  template <epilogue_steps Steps, class ForEachPosition>
  __device__ __forceinline__ void write_packets_with(
      T* first, const channel_terms<sum, quad>& terms,
      const ForEachPosition& for_each_position) const {
    for_each_position([&](packet<sum, quad> values, const output_position& at, index_t sample) {
      epilogue_.template write<Steps, 1>({first + at.offset, sample, at.inside != 0 ? 1U : 0U},
                                         terms,
                                         [&](int, int lane) -> sum& { return values[lane]; });
    });
  }

  /// For any other target.
  template <class ForEachPosition>
  __device__ __forceinline__ void write_elements(index_t group, int channel,
                                                 const ForEachPosition& for_each_position) const {
    lane_channel own[quad];
#pragma unroll
    for (int i = 0; i < quad; ++i) own[i] = describe(group, channel + i);
    for_each_position([&](packet<sum, quad> values, const output_position& at, index_t sample) {
#pragma unroll
      for (int i = 0; i < quad; ++i) {
        epilogue_.template write<epilogue_steps::all, 1>(
            {own[i].cell + at.offset, sample, own[i].exists(at) ? 1U : 0U}, own[i].terms,
            [&](int, int) -> sum& { return values[i]; });
      }
    });
  }

  data_inputs<T> inputs_;
  strided<T> target_;
  device_epilogue<T> epilogue_;
  divisor real_channels_;
  // NOLINTNEXTLINE(modernize-use-default-member-init): the constructor computes it
  phase_fold folds_[3];
  int channels_, block_channels_;
  divisor across_;  // how many threads lie along the contiguous axis
  int down_ = 0;    // and how many along the other
  bool channels_inside_, in_packets_;
};

}  // namespace gradkern::detail::gpu::mma
