// The forward pass. A thread scans the windows of four channels straight from global memory, with
// their maxima and labels in registers. Overlapping windows share their loads only through the
// caches.
#pragma once

#include "gradkern/cuda/pool/winners.cuh"

namespace gradkern::detail::gpu::pooling {

/// `indices` may be null.
template <class T, class Access>
__global__ void __launch_bounds__(pool_threads)
    pool_windows(const sliding_windows<typename Access::index> g, const quad_grid<Access> grid,
                 const winners_in_input<T, Access> input, const quad_tensor<T, Access> y,
                 const quad_tensor<index_t, Access> indices) {
  grid.for_each_quad([&](const auto& own) {
    typename winners_in_input<T, Access>::found best[quad_size];
    input.scan(g, grid, own, best);
    quad<T> values;
    quad<index_t> positions;
#pragma unroll
    for (int i = 0; i < quad_size; ++i) {
      values[i] = gpu::narrow<T>(best[i].value);
      positions[i] = best[i].label;
      // Conversions give one NaN for all, and y must have the winner's own bits.
      if (sizeof(T) == 2 && isnan(best[i].value)) {
        typename Access::index cell[3];
        g.locate(best[i].label, cell);
        values[i] = *input.x.of(own).cell(i, input.x.offset(cell));
      }
    }
    if (grid.lane() > 0) return;
    y.store(own, values);
    if (indices.data != nullptr) indices.store(own, positions);
  });
}

}  // namespace gradkern::detail::gpu::pooling
