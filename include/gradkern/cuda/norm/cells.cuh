// Finds, loads and activates the cells of a norm's tensors in a kernel.
#pragma once

#include <algorithm>
#include <cstddef>

#include "gradkern/cuda/norm/lines.cuh"
#include "gradkern/cuda/norm/terms.cuh"
#include "gradkern/cuda/packets.cuh"

namespace gradkern::detail::gpu::norms {

/// A `cell_grid` with plain arrays and prepared divisors.
class device_grid {
 public:
  explicit device_grid(const cell_grid& grid)
      : samples(grid.samples.size),
        channels(grid.channels.size),
        positions(grid.positions()),
        inner_count_(static_cast<int>(grid.rank) - 1) {
    std::ranges::copy(grid.samples.strides, sample_strides_);
    std::ranges::copy(grid.channels.strides, channel_strides_);
    std::ranges::copy(grid.axes[grid.rank - 1].strides, outer_strides_);
    for (std::size_t a = 0; a + 1 < grid.rank; ++a) {
      inner_sizes_[a] = grid.axes[a].size;
      std::ranges::copy(grid.axes[a].strides, inner_strides_[a]);
    }
  }

  // An operand's offset is the sum of these two.
  __device__ __forceinline__ index_t at_channel(operand_number k, index_t sample,
                                                index_t channel) const {
    return sample * sample_strides_[k] + channel * channel_strides_[k];
  }
  __device__ __forceinline__ index_t at_position(operand_number k, index_t position) const {
    index_t offset = 0;
#pragma unroll 1
    for (int a = 0; a < inner_count_; ++a)
      offset += inner_sizes_[a].peel(position) * inner_strides_[a][k];
    return offset + position * outer_strides_[k];
  }

  index_t samples, channels, positions;

 private:
  index_t sample_strides_[operand_count]{}, channel_strides_[operand_count]{};
  index_t outer_strides_[operand_count]{};
  int inner_count_;
  divisor inner_sizes_[max_rank - 1];
  index_t inner_strides_[max_rank - 1][operand_count]{};
};

/// Everything that a pass's kernels read and write. What a pass lacks is null.
template <class T>
struct device_pass {
  device_grid grid;
  norm_inputs<T> in;
  activations::activation_of<accumulator_t<T>> function;
  const T* dy;
  T* out;
  T* dresidual;
};

/// The inputs of one step. `offset_of(operand)` says where they are.
template <class T, int Lanes, bool Backward>
struct step_cells {
  using sum = accumulator_t<T>;

  template <class OffsetOf>
  __device__ __forceinline__ static step_cells load(const device_pass<T>& p,
                                                    const OffsetOf& offset_of) {
    step_cells cells;
    cells.x.load(p.in.x + offset_of(of_x));
    if constexpr (Backward) cells.dy.load(p.dy + offset_of(of_dy));
    if (p.in.residual != nullptr) cells.residual.load(p.in.residual + offset_of(of_residual));
    return cells;
  }

  /// Takes z without the residual, and turns it into y, or backwards into dz.
  __device__ __forceinline__ void activate(const device_pass<T>& p, sum (&z)[Lanes]) const {
    if (p.in.residual != nullptr) {
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) z[lane] += residual[lane];
    }
    p.function.template visit<thread_math<T>>([&](const auto& f) {
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) {
        z[lane] = Backward ? f.gradient(dy[lane], z[lane]) : f.value(z[lane]);
      }
    });
  }

  raw_packet<T, Lanes> x, residual, dy;
};

}  // namespace gradkern::detail::gpu::norms
