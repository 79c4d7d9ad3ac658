// The labels of winners, as the backward keeps them, and the kernel that notes them all.
#pragma once

#include "gradkern/cuda/pool/winners.cuh"

namespace gradkern::detail::gpu::pooling {

template <class Index>
class notes {
 public:
  notes() = default;
  __device__ __forceinline__ explicit notes(const quad<Index>& labels) : labels_(labels) {}

  __device__ __forceinline__ bool names(int channel, Index label) const {
    return labels_[channel] == label;
  }

 private:
  quad<Index> labels_;
};

/// The most cells that a window can name with a byte, whose last value stands for no index.
inline constexpr index_t byte_labels = 255;

/// The `int` kernels keep a label in a byte.
template <>
class notes<int> {
 public:
  notes() = default;
  __device__ __forceinline__ explicit notes(const quad<int>& labels) : bytes_(0) {
#pragma unroll
    for (int i = 0; i < quad_size; ++i)
      bytes_ |= (static_cast<unsigned>(labels[i]) & 0xffU) << 8 * i;
  }

  __device__ __forceinline__ int label(int channel) const {
    return static_cast<int>(bytes_ >> 8 * channel & 0xffU);
  }
  __device__ __forceinline__ bool names(int channel, int label) const {
    return ((bytes_ ^ static_cast<unsigned>(label) * 0x01010101U) & 0xffU << 8 * channel) == 0;
  }

 private:
  unsigned bytes_;
};

/// Where the notes of each quad of windows are, in the order of the threads that use them.
template <class Index>
struct note_table {
  note_table(const std::array<index_t, 5>& sizes, bool channels_inside) {
    const index_t groups = ceil_div(sizes[1], quad_size);
    index_t step = channels_inside ? groups : 1;
    for (std::size_t a = 3; a-- > 0;) {
      steps[a] = static_cast<Index>(step);
      step *= sizes[a + 2];
    }
    group_step = static_cast<Index>(channels_inside ? 1 : step);
    sample_step = static_cast<Index>(channels_inside ? step : step * groups);
  }

  __device__ __forceinline__ notes<Index>& operator()(const quad_place<Index>& own,
                                                      const Index (&window)[3]) const {
    return *cell_of(data, own.sample * sample_step + own.group * group_step,
                    window[0] * steps[0] + window[1] * steps[1] + window[2] * steps[2]);
  }

  notes<Index>* data = nullptr;
  Index sample_step, group_step;
  Index steps[3];
};

template <class Winners, class Access, class Index = typename Access::index>
__global__ void __launch_bounds__(pool_threads)
    note_winners(const sliding_windows<Index> g, const quad_grid<Access> grid,
                 const Winners winners, const note_table<Index> table) {
  grid.for_each_quad([&](const quad_place<Index>& own) {
    const notes<Index> noted(winners.labels(g, grid, own));
    if (grid.lane() == 0) table(own, own.at) = noted;
  });
}

}  // namespace gradkern::detail::gpu::pooling
