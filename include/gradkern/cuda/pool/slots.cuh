// The backward for windows that do not overlap, in one kernel.
//
// Each stride's worth of cells is then a slot, which holds at most one window. A thread finds the
// winners of a slot, and the whole slot is written: dy in the winner's cell, and zero in the rest.
#pragma once

#include "gradkern/cuda/pool/notes.cuh"

namespace gradkern::detail::gpu::pooling {

/// `grid` is of the slots, the last of which may hold no window. Unless channels lie inside, each
/// row of a slot must be an aligned packet of two cells.
template <class T, class Winners, class Access>
__global__ void __launch_bounds__(pool_threads)
    fill_slots(const sliding_windows<int> g, const quad_grid<Access> grid, const Winners winners,
               const quad_tensor<const T, Access> dy, const quad_tensor<T, Access> dx) {
  grid.for_each_quad([&](const quad_place<int>& own) {
    index_range<int> cells[3];
    bool has_window = true;
#pragma unroll
    for (int a = 0; a < 3; ++a) {
      const int start = g.axes[a].start_of(own.at[a]);
      cells[a] = {max(start, 0), min(start + g.axes[a].stride, g.axes[a].in)};
      has_window &= own.at[a] < g.axes[a].out;
    }
    quad<T> gradients{};
    notes<int> noted({no_index, no_index, no_index, no_index});
    if (has_window) {
      gradients = dy.load(own);
      noted = notes<int>(winners.labels(g, grid, own));
    }

    const auto channels = dx.of(own);
    const auto value = [&](int i, const int(&cell)[3]) {
      return noted.names(i, g.number(cell) - g.base(own.at)) ? gradients[i] : T{};
    };
    if (cells[2].begin >= cells[2].end) return;
#pragma unroll 1
    for (int d = cells[0].begin; d < cells[0].end; ++d) {
#pragma unroll 1
      for (int h = cells[1].begin; h < cells[1].end; ++h) {
        int w = cells[2].begin;
        if (grid.channels_inside()) {
#pragma unroll 1
          for (; w < cells[2].end; ++w) {
            const int cell[]{d, h, w};
            channels.store(dx.offset(cell),
                           {value(0, cell), value(1, cell), value(2, cell), value(3, cell)});
          }
        } else {
#pragma unroll
          for (int i = 0; i < quad_size; ++i) {
            store_packet(channels.cell(i, dx.offset({d, h, w})),
                         packet<T, 2>{value(i, {d, h, w}), value(i, {d, h, w + 1})});
          }
        }
      }
    }
  });
}

}  // namespace gradkern::detail::gpu::pooling
