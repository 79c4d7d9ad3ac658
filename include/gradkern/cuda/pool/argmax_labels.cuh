// The first kernel of a two-kernel backward, which records each window's winner in scratch memory.
//
// A winner is kept as its label: its row-major position in the window's span (windows.cuh). That
// usually fits a byte, so the second kernel reads an eighth of what indices would take.
#pragma once

#include "gradkern/cuda/pool/winners.cuh"

namespace gradkern::detail::gpu::pooling {

/// The winners of the four windows of a quad.
template <class Index>
class argmax_labels {
 public:
  argmax_labels() = default;
  __device__ __forceinline__ explicit argmax_labels(const quad<Index>& labels) : labels_(labels) {}

  __device__ __forceinline__ bool matches(int channel, Index label) const {
    return labels_[channel] == label;
  }

 private:
  quad<Index> labels_;
};

/// The most cells that a window can name with a byte, whose last value stands for no index.
inline constexpr index_t byte_labels = 255;

/// The `int` kernels keep a label in a byte.
template <>
class argmax_labels<int> {
 public:
  argmax_labels() = default;
  __device__ __forceinline__ explicit argmax_labels(const quad<int>& labels) : bytes_(0) {
#pragma unroll
    for (int i = 0; i < quad_size; ++i)
      bytes_ |= (static_cast<unsigned>(labels[i]) & 0xffU) << 8 * i;
  }

  __device__ __forceinline__ int label(int channel) const {
    return static_cast<int>(bytes_ >> 8 * channel & 0xffU);
  }
  __device__ __forceinline__ bool matches(int channel, int label) const {
    return ((bytes_ ^ static_cast<unsigned>(label) * 0x01010101U) & 0xffU << 8 * channel) == 0;
  }

 private:
  unsigned bytes_;
};

/// The labels of all quads of windows, laid out so that neighbouring threads read neighbours.
template <class Index>
struct label_table {
  label_table(const std::array<index_t, 5>& sizes, bool channels_innermost) {
    const index_t groups = ceil_div(sizes[1], quad_size);
    index_t step = channels_innermost ? groups : 1;
    for (std::size_t a = 3; a-- > 0;) {
      steps[a] = static_cast<Index>(step);
      step *= sizes[a + 2];
    }
    group_step = static_cast<Index>(channels_innermost ? 1 : step);
    sample_step = static_cast<Index>(channels_innermost ? step : step * groups);
  }

  __device__ __forceinline__ argmax_labels<Index>& operator()(const quad_position<Index>& own,
                                                              const Index (&window)[3]) const {
    return *cell_of(data, own.sample * sample_step + own.group * group_step,
                    window[0] * steps[0] + window[1] * steps[1] + window[2] * steps[2]);
  }

  argmax_labels<Index>* data = nullptr;
  Index sample_step, group_step;
  Index steps[3];
};

template <class Winners, class Access, class Index = typename Access::index>
__global__ void __launch_bounds__(pool_threads)
    record_argmax(const sliding_windows<Index> g, const quad_grid<Access> grid,
                  const Winners winners, const label_table<Index> table) {
  grid.for_each_quad([&](const quad_position<Index>& own) {
    const argmax_labels<Index> argmax(winners.labels(g, grid, own));
    if (grid.lane() == 0) table(own, own.at) = argmax;
  });
}

}  // namespace gradkern::detail::gpu::pooling
