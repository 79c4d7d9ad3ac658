// Stands in for `data_writer` in a fused call, and takes its epilogue or its slope on the way from
// shared memory to the target. It is out of line, so that a plain pass pays one branch for it.
//
// A multiprocessor holds few of this kernel's warps, so little hides an epilogue's latencies.
// Moments, a norm's sums and reading a 16-bit or channels-first tensor cost more here than a pass
// of their own does at the memory's speed.
#pragma once

#include "gradkern/cuda/conv/channel_runs.cuh"
#include "gradkern/cuda/conv/mma/data_writer.cuh"

namespace gradkern::detail::gpu::mma {

template <class T>
class data_fusion {
  using S = accumulator_t<T>;
  static constexpr int quad = data_writer<T>::quad;

 public:
  static step_set takes(const fused_data_problem<T>& p) {
    const bool is_folded = data_preparation(p.conv).target_channels != p.conv.target_channels();
    if (is_folded || !shares_target_strides(p)) return {};
    const bool may_read = sizeof(T) > 2 && p.conv.target.strides[1] == 1;
    return {false, may_read || !p.epilogue.has_residual, false,
            may_read && p.prologue.norm.source == norms::moments_from::nowhere};
  }

  data_fusion(const fused_data_problem<T>& p, int block_channels, int threads)
      : bias_(p.conv),
        epilogue_(whole_epilogue(p)),
        target_(p.conv.target.data),
        input_(p.steps.slope ? p.slope.x.data : epilogue_.residual),
        channel_stride_(p.conv.target.strides[1]),
        channels_(static_cast<int>(p.conv.target_channels())),
        block_channels_(block_channels),
        across_(channel_stride_ == 1 ? block_channels / quad : warp_size),
        down_(threads / static_cast<int>(across_.value())),
        has_steps_(p.steps.any()),
        is_slope_(p.steps.slope),
        in_packets_(holds_packets(p.conv.target, 1, quad) && channels_ % quad == 0 &&
                    is_aligned(input_, quad) && is_aligned(epilogue_.preactivation, quad)) {
    if (is_slope_) epilogue_.function = p.prologue.activation;
  }

  __device__ bool has_steps() const { return has_steps_; }

  /// As `data_writer::write`. The sums are `sums_at` bytes into shared memory: of a pointer, the
  /// compiler would not know that it leads there.
  __device__ __noinline__ void write(int sums_at, int positions, index_t group,
                                     int first_channel) const {
    const data_fusion own = *this;  // or each use would load a member again
    const bool channels_inside = own.channel_stride_ == 1;
    const int across = static_cast<int>(own.across_.value());
    int row = thread_index();
    const int column = own.across_.peel(row);
    const int count = min(own.block_channels_, own.channels_ - first_channel);
    for (int c = quad * (channels_inside ? column : row); c < count;
         c += quad * (channels_inside ? across : own.down_)) {
      own.write_quad(reinterpret_cast<const S*>(dynamic_shared<unsigned char>() + sums_at) + c,
                     group * own.channels_ + first_channel + c, min(quad, count - c),
                     channels_inside ? row : column, channels_inside ? own.down_ : across,
                     positions);
    }
  }

 private:
  static constexpr int rows = sizeof(S) == 4 ? 4 : 1;  // positions that a thread takes at a time

  /// Writes `lanes` channels at the positions `first`, `first + step`, ... before `end`.
  __device__ __forceinline__ void write_quad(const S* sums, index_t channel, int lanes, int first,
                                             int step, int end) const {
    const output_position* const outputs = dynamic_shared<output_position>();
    const auto bias = bias_.template load_terms<quad>(channel, lanes).bias;
    const index_t start = channel * channel_stride_;
    for (int p = first + rows * step; input_ != nullptr && p < end; p += step)
      prefetch(input_ + start + outputs[p].offset);
#pragma unroll 1
    for (int p = first; p < end; p += rows * step) {
      channel_runs<T, rows, quad> cells{in_packets_, channel_stride_, {}, {}};
      S values[rows * quad];
#pragma unroll
      for (int i = 0; i < rows; ++i) {
        const int position = min(p + i * step, end - 1);
        const output_position at = outputs[position];
        cells.offsets[i] = start + at.offset;
        cells.lanes[i] = at.inside != 0 && p + i * step < end ? lanes : 0;
        const auto own =
            load_packet<quad>(sums + position * data_writer<T>::pitch(block_channels_));
#pragma unroll
        for (int lane = 0; lane < quad; ++lane) values[i * quad + lane] = own[lane] + bias[lane];
      }
      if (is_slope_) {
        S x[rows * quad];
        cells.load(input_, x);
        epilogue_.function.apply_slope(values, x);
        cells.store(target_, values);
      } else {
        cells.finish(epilogue_, target_, values);
      }
    }
  }

  device_epilogue<T> bias_;
  fused_epilogue<T> epilogue_;
  T* target_;
  const T* input_;  // the residual, or the slope's x
  index_t channel_stride_;
  int channels_, block_channels_;
  divisor across_;  // how many threads lie along the contiguous axis
  int down_;        // and how many along the other
  bool has_steps_, is_slope_, in_packets_;
};

}  // namespace gradkern::detail::gpu::mma
