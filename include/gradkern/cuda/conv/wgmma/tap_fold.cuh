// The first layer of a network has too few channels to fill a step. So its forward pass first
// copies, for each target along the width and perhaps the height, the cells under those axes' taps
// into one wider cell: a partial im2col. What is left is a layer with one tap along those axes.
#pragma once

#include "gradkern/cuda/conv/wgmma/staging.cuh"
#include "gradkern/ops/conv/problem.hpp"

namespace gradkern::detail::gpu::wgmma {

/// Fewer channels would leave a step, or an atom, nearly empty.
inline constexpr index_t least_channels = 8;

/// A folded channel counts the real channel, then the tap along the width, then that along the
/// height.
struct fold_digits {
  struct origin {
    int channel, h, w;
  };
  __device__ __forceinline__ origin of(int folded) const {
    const int channel = real_channels.peel(folded);
    const int w = width_taps.peel(folded);
    return {channel, folded, w};
  }

  divisor real_channels, width_taps;
  int channels = 0;  // after the fold
};

template <class T>
struct fold_job {
  static constexpr int rows = 8;  // that a thread copies, to share the work on its channels

  strided<const T> source;
  window_axis height, width;
  fold_digits digits;
  divisor packets, columns, row_runs, planes;
  index_t row_count, threads;
};

template <class T>
__global__ void fold_taps(const __grid_constant__ fold_job<T> job, packet<T>* cells) {
  constexpr int lanes = packet_size<T>;
  for (index_t i = grid_index(); i < job.threads; i += grid_size()) {
    index_t n = i;
    const auto number = static_cast<int>(job.packets.peel(n));
    const index_t column = job.columns.peel(n);
    const index_t first_row = job.row_runs.peel(n) * job.rows;
    packet<T>* to =
        cells +
        ((n * job.row_count + first_row) * job.columns.value() + column) * job.packets.value() +
        number;
    const index_t d = job.planes.peel(n);
    index_t offsets[lanes];
    int h[lanes];
    bool exists[lanes];
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {
      const auto from = job.digits.of(number * lanes + lane);
      const index_t w = job.width.input_at(column, from.w);
      h[lane] = static_cast<int>(job.height.input_at(first_row, from.h));
      exists[lane] = number * lanes + lane < job.digits.channels &&
                     interval{0, job.source.sizes[4]}.contains(w);
      offsets[lane] = from.channel * job.source.strides[1] + h[lane] * job.source.strides[3] +
                      w * job.source.strides[4];
    }
    const T* const plane = job.source.at(n, 0, d, 0, 0);
    const auto stride = static_cast<int>(job.height.stride);
#pragma unroll 4
    for (int row = 0; row < job.rows && first_row + row < job.row_count; ++row) {
      const index_t down = index_t{row} * stride * job.source.strides[3];
      packet<T> values{};
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane) {
        if (exists[lane] && static_cast<unsigned>(h[lane] + row * stride) <
                                static_cast<unsigned>(job.source.sizes[3]))
          values[lane] = plane[offsets[lane] + down];
      }
      to[row * job.columns.value() * job.packets.value()] = values;
    }
  }
}

template <class T>
class tap_fold {
 public:
  /// Folds nothing where a layer has enough channels, or where the copy would be much larger than
  /// the target. The problem must be `is_in_range`.
  explicit tap_fold(const conv_data_problem<T>& p) {
    const index_t real = p.source.sizes[1];
    const auto& [depth, height, width] = p.win.axes;
    if (p.way == direction::forward && real < least_channels && width.kernel <= 64) {
      const bool with_height = height.kernel <= 32 / (real * width.kernel);
      const index_t channels = real * width.kernel * (with_height ? height.kernel : 1);
      axes_ = channels < least_channels || channels > 2 * p.target.sizes[1] ? 0
              : with_height                                                 ? 2
                                                                            : 1;
    }
    const index_t across = folds() ? width.kernel : 1;
    digits_ = {real, across, static_cast<int>(real * across * (folds_axis(1) ? height.kernel : 1))};
  }

  bool folds() const { return axes_ > 0; }
  const fold_digits& digits() const { return digits_; }

  /// The layer that is left, with its source in `cells`. The weights stay as they are.
  conv_data_problem<T> rest(conv_data_problem<T> p, const T* cells = nullptr) const {
    if (!folds()) return p;
    auto sizes = p.source.sizes;
    sizes[1] = digits_.channels;
    for (std::size_t i = 1; i < 3; ++i) {
      if (!folds_axis(i)) continue;
      sizes[i + 2] = p.target.sizes[i + 2];
      p.win.axes[i] = {};
    }
    p.source = padded_cells(cells, sizes, packet_size<T>);
    return p;
  }

  /// In packets.
  index_t scratch_size(const conv_data_problem<T>& p) const {
    const volume<const T> cells = rest(p).source;
    return folds() ? cells.sizes[0] * cells.positions() * ceil_div(cells.sizes[1], packet_size<T>)
                   : 0;
  }

  /// Returns the folded source.
  volume<const T> launch(const queue& q, const conv_data_problem<T>& p, packet<T>* cells) const {
    const auto [n, channels, d, h, w] = rest(p).source.sizes;
    const index_t packets = ceil_div(channels, packet_size<T>);
    const index_t row_runs = ceil_div(h, fold_job<T>::rows);
    const fold_job<T> job{p.source,
                          folds_axis(1) ? p.win.axes[1] : window_axis{},
                          p.win.axes[2],
                          digits_,
                          packets,
                          w,
                          row_runs,
                          d,
                          h,
                          n * d * row_runs * w * packets};
    q.launch(fold_taps<T>, strided_launch(job.threads), job, cells);
    return rest(p, reinterpret_cast<const T*>(cells)).source;
  }

 private:
  bool folds_axis(std::size_t i) const { return i + axes_ >= 3; }

  std::size_t axes_ = 0;  // from the width outwards
  fold_digits digits_;
};

}  // namespace gradkern::detail::gpu::wgmma
