// From notes to any dx. Each cell gathers from the windows that note it, so overlap needs no
// atomics.
#pragma once

#include "gradkern/cuda/pool/notes.cuh"

namespace gradkern::detail::gpu::pooling {

/// A cell has so few windows that the loops over them cost more than their contents, so a thread
/// takes all its turns in one go.
template <class Access>
inline constexpr int gather_turns = Access::packed ? 4 : 2;

template <class T, class Access, class Index = typename Access::index>
__global__ void __launch_bounds__(pool_threads)
    gather_gradients(const sliding_windows<Index> g, const quad_grid<Access> grid,
                     const note_table<Index> table, const quad_tensor<const T, Access> dy,
                     const quad_tensor<T, Access> dx) {
  constexpr int turns = gather_turns<Access>;
  const quad_place<Index> first = grid.place();
  const Index number = g.number(first.at);
  index_range<Index> windows[3];
#pragma unroll
  for (int a = 0; a < 3; ++a) windows[a] = g.axes[a].windows_over(first.at[a]);

  accumulator_t<T> sums[turns][quad_size]{};
#pragma unroll 1
  for (Index d = windows[0].begin; d < windows[0].end; ++d) {
#pragma unroll 1
    for (Index h = windows[1].begin; h < windows[1].end; ++h) {
#pragma unroll 1
      for (Index w = windows[2].begin; w < windows[2].end; ++w) {
        const Index label = number - g.base({d, h, w});
#pragma unroll
        for (int turn = 0; turn < turns; ++turn) {
          const quad_place<Index> own = grid.in_turn(first, turn);
          const notes<Index> noted = table(own, {d, h, w});
          const quad<T> gradients = dy.of(own).load(dy.offset({d, h, w}));
#pragma unroll
          for (int i = 0; i < quad_size; ++i) {
            if (noted.names(i, label)) sums[turn][i] += gpu::widen(gradients[i]);
          }
        }
      }
    }
  }
#pragma unroll
  for (int turn = 0; turn < turns; ++turn) {
    quad<T> values;
#pragma unroll
    for (int i = 0; i < quad_size; ++i) values[i] = gpu::narrow<T>(sums[turn][i]);
    dx.store(grid.in_turn(first, turn), values);
  }
}

}  // namespace gradkern::detail::gpu::pooling
