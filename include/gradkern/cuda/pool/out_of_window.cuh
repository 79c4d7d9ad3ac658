// The repair for indices that name a cell outside their own window.
//
// No forward gives such an index, but a caller may. The backward kernels, in which a cell looks
// only at the windows around it, would lose its gradient. So they flag the cell's band of 2048
// positions, and a last kernel sums each flagged band again from all the indices of its volume.
// That is slow, but with no flag raised the kernel ends after one load.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gradkern/cuda/index.cuh"
#include "gradkern/cuda/queue.cuh"
#include "gradkern/ops/pool/problem.hpp"

namespace gradkern::detail::gpu::pooling {

inline constexpr int band_size = 2048;

/// Where such indices point: a byte for each band of each (n, c) volume. A first byte tells whether
/// any of the others is set.
struct out_of_window_indices {
  std::uint8_t* flags = nullptr;
  index_t bands = 0;  // in a volume

  __device__ __forceinline__ void raise(index_t volume, index_t position) const {
    flags[0] = 1;
    flags[1 + volume * bands + position / band_size] = 1;
  }
};

template <class T>
__device__ __forceinline__ T& cell_at(const strided<T>& v, index_t volume, index_t position) {
  const index_t row = position / v.sizes[4];
  return *v.at(volume / v.sizes[1], volume % v.sizes[1], row / v.sizes[3], row % v.sizes[3],
               position % v.sizes[4]);
}

/// A block is one warp, which sums a band in shared memory. Its lanes add one after another, in the
/// order of the outputs, since they may name the same cell.
template <class T>
__global__ void __launch_bounds__(warp_size)
    sum_flagged_bands(const out_of_window_indices out_of_window, const strided<const T> dy,
                      const strided<const index_t> indices, const strided<T> dx) {
  __shared__ accumulator_t<T> sums[band_size];
  if (out_of_window.flags[0] == 0) return;
  const int lane = thread_index();
  const index_t outputs = dy.sizes[2] * dy.sizes[3] * dy.sizes[4];
  const index_t positions = dx.sizes[2] * dx.sizes[3] * dx.sizes[4];
  for (index_t band = blockIdx.x; band < dx.sizes[0] * dx.sizes[1] * out_of_window.bands;
       band += gridDim.x) {
    if (out_of_window.flags[1 + band] == 0) continue;
    const index_t volume = band / out_of_window.bands;
    const interval cells = piece(band % out_of_window.bands, band_size, positions);
    for (int i = lane; i < band_size; i += warp_size) sums[i] = 0;
    __syncwarp();
    for (index_t out = lane; out - lane < outputs; out += warp_size) {
      const index_t index = out < outputs ? cell_at(indices, volume, out) : no_index;
      const bool adds = cells.contains(index);
      const accumulator_t<T> gradient = adds ? gpu::widen(cell_at(dy, volume, out)) : 0;
      for (unsigned left = __ballot_sync(whole_warp, adds); left != 0; left &= left - 1) {
        if ((left & ~(left - 1)) == 1U << lane) sums[index - cells.begin] += gradient;
        __syncwarp();
      }
    }
    for (int i = lane; i < cells.size(); i += warp_size) {
      cell_at(dx, volume, cells.begin + i) = gpu::narrow<T>(sums[i]);
    }
  }
}

template <class T>
class out_of_window_repair {
 public:
  out_of_window_repair(const pool_backward_from_indices<T>& p, scratch_layout& layout)
      : problem_(p),
        bands_(ceil_div(p.dx.positions(), band_size)),
        all_bands_(p.dx.sizes[0] * p.dx.sizes[1] * bands_),
        flags_(layout.reserve<std::uint8_t>(1 + all_bands_)) {}

  /// Clears the flags, calls `backward(flags)`, and then sums again the bands that it flagged.
  template <class Backward>
  void around(const queue& work, const Backward& backward) const {
    const out_of_window_indices out_of_window{work(flags_), bands_};
    const auto bytes = static_cast<std::size_t>(1 + all_bands_);
    work.check("cudaMemsetAsync", cudaMemsetAsync(out_of_window.flags, 0, bytes, work.stream()));
    backward(out_of_window);
    const index_t blocks = std::min<index_t>(all_bands_, 4 * work.device().multiprocessors);
    work.launch(sum_flagged_bands<T>, {blocks, warp_size}, out_of_window, problem_.dy,
                problem_.indices, problem_.dx);
  }

 private:
  pool_backward_from_indices<T> problem_;
  index_t bands_;
  index_t all_bands_;
  slot<std::uint8_t> flags_;
};

}  // namespace gradkern::detail::gpu::pooling
