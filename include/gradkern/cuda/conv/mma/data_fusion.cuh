// The steps of a fused call that the data kernel takes. They work on a block's finished sums in
// shared memory, before `data_writer` stores them. They are out of line, so that a plain pass pays
// one branch for them.
#pragma once

#include <algorithm>
#include <bit>

#include "gradkern/cuda/conv/fused_steps.cuh"
#include "gradkern/cuda/conv/mma/data_writer.cuh"

namespace gradkern::detail::gpu::mma {

/// A block's sums, as [position, channel], and where they belong.
template <class S>
struct finished_sums {
  S* sums;
  const output_position* outputs;
  index_t group;
  int channel;     // the first, within the group
  index_t sample;  // the first
  int samples;     // that exist
  index_t part;    // which of the boxes of a sample this is
};

template <class T>
class data_fusion {
  using S = accumulator_t<T>;
  static constexpr int quad = data_writer<T>::quad;

 public:
  /// A slope with a norm's sums, and a prologue, would cost as much here as their own passes do.
  static step_set takes(const fused_data_problem<T>& p) {
    const bool is_folded = data_preparation(p.conv).target_channels != p.conv.target_channels();
    if (is_folded || !shares_target_strides(p)) return {};
    return {false, true, true, p.prologue.norm.source == norms::moments_from::nowhere};
  }

  /// What is left for `data_writer` to do.
  static conv_data_problem<T> remainder(const fused_data_problem<T>& p) {
    conv_data_problem<T> rest = p.conv;
    if (!changes_sums(p)) return rest;
    rest.bias = nullptr;
    rest.accumulate = false;
    rest.clamp = {};
    return rest;
  }

  data_fusion(const fused_data_problem<T>& p, int block_channels, int sample_positions, int threads)
      : bias_(p.conv),
        epilogue_(whole_epilogue(p)),
        slope_(p.prologue.activation),
        x_(p.steps.slope ? p.slope.x.data : nullptr),
        channel_stride_(p.conv.target.strides[1]),
        channels_(static_cast<int>(p.conv.target_channels())),
        pitch_(data_writer<T>::pitch(block_channels)),
        sample_positions_(sample_positions),
        quads_(block_channels / quad),
        team_(std::clamp(threads / (block_channels / quad), 1, warp_size)),
        changes_(changes_sums(p)),
        measures_(p.steps.moments),
        in_packets_(holds_packets(p.conv.target, 1, quad) && p.conv.target_channels() % quad == 0 &&
                    is_aligned(x_, quad) && is_aligned(epilogue_.residual, quad) &&
                    is_aligned(epilogue_.preactivation, quad)) {}

  __device__ bool has_steps() const { return changes_ || measures_; }

  /// The whole block calls this.
  __device__ __noinline__ void run(finished_sums<S> block) const {
    if (changes_) {
      change(block);
      __syncthreads();
    }
    if (measures_) measure(block);
  }

  norms::part_table<norms::part_moments<S>> parts;

 private:
  static constexpr int rows = sizeof(S) == 4 ? 2 : 1;  // positions that a thread takes at a time

  static bool changes_sums(const fused_data_problem<T>& p) {
    return p.steps.epilogue || p.steps.slope ||
           (p.steps.moments && (p.conv.accumulate || p.conv.clamp != clamp_range{}));
  }

  /// The cells of a quad of channels at `rows` positions, in tensors with the target's strides.
  struct quad_cells {
    __device__ __forceinline__ void load(const T* tensor, S (&values)[rows * quad]) const {
      if (in_packets) {
        raw_packet<T, quad> held[rows];
#pragma unroll
        for (int row = 0; row < rows; ++row) {
          if (lanes[row] > 0) held[row].load(tensor + offsets[row]);
        }
#pragma unroll
        for (int i = 0; i < rows * quad; ++i) values[i] = held[i / quad][i % quad];
        return;
      }
#pragma unroll
      for (int i = 0; i < rows * quad; ++i) values[i] = exists(i) ? widen(tensor[offset(i)]) : 0;
    }

    __device__ __forceinline__ void store(T* tensor, const S (&values)[rows * quad]) const {
      packet<T, quad> rounded[rows];
#pragma unroll
      for (int i = 0; i < rows * quad; ++i) {
        rounded[i / quad][i % quad] = narrow<T>(values[i]);
        if (!in_packets && exists(i)) tensor[offset(i)] = rounded[i / quad][i % quad];
      }
#pragma unroll
      for (int row = 0; row < rows; ++row) {
        if (in_packets && lanes[row] > 0) store_packet(tensor + offsets[row], rounded[row]);
      }
    }

    __device__ bool exists(int i) const {
      return i % quad < lanes[i / quad];
    }
    __device__ index_t offset(int i) const {
      return offsets[i / quad] + i % quad * stride;
    }

    bool in_packets;
    index_t stride;
    index_t offsets[rows];
    int lanes[rows];  // how many exist
  };

  /// Replaces the sums with the results of the epilogue or the slope. Threads lie along the
  /// target's contiguous axis.
  __device__ __forceinline__ void change(const finished_sums<S>& block) const {
    const bool channels_inside = channel_stride_ == 1;
    const int across = channels_inside ? quads_ : warp_size;
    const int down = block_size() / across;
    const int column = thread_index() % across;
    const int row = thread_index() / across;
    const int first = channels_inside ? row : column;
    const int step = channels_inside ? down : across;
    const int positions = block.samples * sample_positions_;
    const T* const input = x_ != nullptr ? x_ : epilogue_.residual;
    for (int c = quad * (channels_inside ? column : row);
         c < min(quads_ * quad, channels_ - block.channel);
         c += quad * (channels_inside ? across : down)) {
      const index_t channel = block.group * channels_ + block.channel + c;
      const int lanes = min(quad, channels_ - block.channel - c);
      const auto bias = bias_.template load_terms<quad>(channel, lanes).bias;
      const index_t start = channel * channel_stride_;
      for (int p = first + rows * step; input != nullptr && in_packets_ && p < positions; p += step)
        prefetch(input + start + block.outputs[p].offset);
#pragma unroll 1
      for (int p = first; p < positions; p += rows * step) {
        quad_cells cells{in_packets_, channel_stride_, {}, {}};
        S values[rows * quad]{};
#pragma unroll
        for (int i = 0; i < rows; ++i) {
          if (p + i * step >= positions) continue;
          const output_position at = block.outputs[p + i * step];
          cells.offsets[i] = start + at.offset;
          cells.lanes[i] = at.inside != 0 ? lanes : 0;
          const auto sums = load_packet<quad>(block.sums + (p + i * step) * pitch_ + c);
#pragma unroll
          for (int lane = 0; lane < quad; ++lane) values[i * quad + lane] = sums[lane] + bias[lane];
        }
        transform(cells, values);
#pragma unroll
        for (int i = 0; i < rows; ++i) {
          packet<S, quad> results;
#pragma unroll
          for (int lane = 0; lane < quad; ++lane) results[lane] = values[i * quad + lane];
          if (cells.lanes[i] > 0) store_packet(block.sums + (p + i * step) * pitch_ + c, results);
        }
      }
    }
  }

  __device__ __forceinline__ void transform(const quad_cells& cells,
                                            S (&values)[rows * quad]) const {
    if (x_ != nullptr) {
      S x[rows * quad];
      cells.load(x_, x);
      return slope_.apply_slope(values, x);
    }
    epilogue_.apply(
        values, [&](const T* from, auto& to) { cells.load(from, to); },
        [&](T* to, const auto& from) { cells.store(to, from); });
  }

  /// Writes a part for each of the block's samples and channels. A team of lanes takes a quad.
  __device__ __forceinline__ void measure(const finished_sums<S>& block) const {
    const int member = thread_index() & (team_ - 1);
    const int pitch = pitch_;
    const int team = team_;
    for (int c = thread_index() / team * quad; c < quads_ * quad; c += block_size() / team * quad) {
      const index_t channel = block.group * channels_ + block.channel + c;
      const int lanes = min(quad, channels_ - block.channel - c);
      const auto bias = bias_.template load_terms<quad>(channel, changes_ ? 0 : lanes).bias;
      const auto read = [&](int position, S(&values)[quad]) {
        const auto sums = load_packet<quad>(block.sums + position * pitch + c);
#pragma unroll
        for (int lane = 0; lane < quad; ++lane) values[lane] = sums[lane] + bias[lane];
        round_as_stored<T>(values);
      };
      for (int sample = 0; sample < block.samples; ++sample) {
        const int first = sample * sample_positions_;
        const int end = first + sample_positions_;
        norms::deviation_sums<S> totals[quad];
        S values[quad];
        read(first, values);  // a box's first position exists if any does
#pragma unroll
        for (int lane = 0; lane < quad; ++lane) totals[lane].origin = values[lane];
        int count = 0;
#pragma unroll 4
        for (int p = first + member; p < end; p += team) {
          read(p, values);
          if (block.outputs[p].inside == 0) continue;
          ++count;
#pragma unroll
          for (int lane = 0; lane < quad; ++lane) totals[lane].add(values[lane]);
        }
        count = warp_reduce(count, add{}, team);
#pragma unroll
        for (int lane = 0; lane < quad; ++lane) {
          totals[lane].sum = warp_reduce(totals[lane].sum, add{}, team);
          totals[lane].squares = warp_reduce(totals[lane].squares, add{}, team);
          if (member != 0 || lane >= lanes) continue;
          parts.at(block.sample + sample, channel + lane, block.part) =
              totals[lane].moments(static_cast<S>(count));
        }
      }
    }
  }

  device_epilogue<T> bias_;
  fused_epilogue<T> epilogue_;
  norms::device_activation<T> slope_;
  const T* x_;  // of the slope
  index_t channel_stride_;
  int channels_, pitch_, sample_positions_, quads_, team_;
  bool changes_, measures_, in_packets_;
};

}  // namespace gradkern::detail::gpu::mma
