// Finds the cells of a norm's tensors in a kernel.
#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>

#include "gradkern/cuda/norm/terms.cuh"

namespace gradkern::detail::gpu::norms {

/// An offset, or a stride, for each operand. A kernel computes only those that it uses.
struct cell_offsets {
  cell_offsets() = default;
  cell_offsets(const offsets& given) { std::ranges::copy(given, of); }

  __device__ __forceinline__ index_t operator[](operand_number k) const { return of[k]; }

  __device__ __forceinline__ cell_offsets moved(index_t steps, const cell_offsets& strides) const {
    cell_offsets sum;
#pragma unroll
    for (std::size_t k = 0; k < operand_count; ++k) sum.of[k] = of[k] + steps * strides.of[k];
    return sum;
  }

  index_t of[operand_count]{};
};

/// Whether the positions are one row, or fewer than 2^31 in rows with equal gaps, as a dense
/// tensor's are.
inline bool has_plain_rows(const cell_grid& grid) {
  return grid.rank == 1 || (grid.rank == 2 && grid.positions() <= std::numeric_limits<int>::max());
}

/// A `cell_grid` with plain arrays and prepared divisors.
class device_grid {
 public:
  explicit device_grid(const cell_grid& grid)
      : samples(grid.samples.size),
        channels(grid.channels.size),
        positions(grid.positions()),
        sample_strides_(grid.samples.strides),
        channel_strides_(grid.channels.strides),
        inner_count_(static_cast<int>(grid.rank) - 1),
        has_plain_rows_(has_plain_rows(grid)) {
    for (std::size_t a = 0; a < grid.rank; ++a) {
      if (a + 1 < grid.rank) inner_sizes_[a] = grid.axes[a].size;
      strides_[a] = grid.axes[a].strides;
    }
    for (std::size_t k = 0; k < operand_count && grid.rank == 2; ++k)
      row_gaps_.of[k] = grid.axes[1].strides[k] - grid.axes[0].size * grid.axes[0].strides[k];
  }

  // Each moves on from `at` along its own axes.
  __device__ __forceinline__ cell_offsets at_sample(index_t sample) const {
    return cell_offsets{}.moved(sample, sample_strides_);
  }
  __device__ __forceinline__ cell_offsets at_channel(index_t channel,
                                                     const cell_offsets& at) const {
    return at.moved(channel, channel_strides_);
  }
  __device__ __forceinline__ cell_offsets at_position(index_t position,
                                                      cell_offsets at = {}) const {
#pragma unroll 1
    for (int a = 0; a < inner_count_; ++a)
      at = at.moved(inner_sizes_[a].peel(position), strides_[a]);
    return at.moved(position, strides_[inner_count_]);
  }

  /// The same in a loop over the positions, which packets make only if the grid `has_plain_rows`.
  template <int Lanes>
  __device__ __forceinline__ cell_offsets along_line(index_t position,
                                                     const cell_offsets& line) const {
    if (Lanes == 1 && !has_plain_rows_) return at_position(position, line);
    const auto row = static_cast<unsigned>(inner_sizes_[0].quotient(static_cast<int>(position)));
    return line.moved(position, strides_[0]).moved(row, row_gaps_);
  }

  index_t samples, channels, positions;

 private:
  cell_offsets sample_strides_, channel_strides_;
  int inner_count_;
  bool has_plain_rows_;
  cell_offsets row_gaps_;  // from the end of a row to the start of the next, if there are two
  divisor inner_sizes_[max_rank - 1];
  cell_offsets strides_[max_rank];
};

/// Everything that a pass's kernels read and write. What a pass lacks is null.
template <class T>
struct device_pass {
  device_grid grid;
  norm_inputs<T> in;
  device_activation<T> function;
  const T* dy;
  T* out;
  T* dresidual;
};

}  // namespace gradkern::detail::gpu::norms
