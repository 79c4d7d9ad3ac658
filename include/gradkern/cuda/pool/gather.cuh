// The backward from argmax labels to a dx of any strides. A thread owns cells of dx, so overlapping
// windows need no atomics:
//
//   for each window that spans the thread's position:
//     for each of the thread's quads: if the window's label names this cell, add its dy
//   store the sums, which have stayed in registers
#pragma once

#include "gradkern/cuda/pool/argmax_labels.cuh"

namespace gradkern::detail::gpu::pooling {

/// A cell has so few windows that the loops over them cost more than their contents, so a thread
/// takes this many quads through those loops together.
template <class Access>
inline constexpr int gather_quads = Access::packed ? 4 : 2;

template <class T, class Access, class Index = typename Access::index>
__global__ void __launch_bounds__(pool_threads)
    gather_gradients(const sliding_windows<Index> g, const quad_grid<Access> grid,
                     const label_table<Index> table, const quad_tensor<const T, Access> dy,
                     const quad_tensor<T, Access> dx) {
  constexpr int quads_per_thread = gather_quads<Access>;
  const quad_position<Index> first = grid.place();
  const Index number = g.number(first.at);
  index_range<Index> windows[3];
#pragma unroll
  for (int a = 0; a < 3; ++a) windows[a] = g.axes[a].windows_over(first.at[a]);

  accumulator_t<T> sums[quads_per_thread][quad_size]{};
#pragma unroll 1
  for (Index d = windows[0].begin; d < windows[0].end; ++d) {
#pragma unroll 1
    for (Index h = windows[1].begin; h < windows[1].end; ++h) {
#pragma unroll 1
      for (Index w = windows[2].begin; w < windows[2].end; ++w) {
        const Index label = number - g.base({d, h, w});
#pragma unroll
        for (int nth = 0; nth < quads_per_thread; ++nth) {
          const quad_position<Index> own = grid.nth_quad(first, nth);
          const argmax_labels<Index> argmax = table(own, {d, h, w});
          const quad<T> gradients = dy.of(own).load(dy.offset({d, h, w}));
#pragma unroll
          for (int i = 0; i < quad_size; ++i) {
            if (argmax.matches(i, label)) sums[nth][i] += gpu::widen(gradients[i]);
          }
        }
      }
    }
  }
#pragma unroll
  for (int nth = 0; nth < quads_per_thread; ++nth) {
    quad<T> values;
#pragma unroll
    for (int i = 0; i < quad_size; ++i) values[i] = gpu::narrow<T>(sums[nth][i]);
    dx.store(grid.nth_quad(first, nth), values);
  }
}

}  // namespace gradkern::detail::gpu::pooling
