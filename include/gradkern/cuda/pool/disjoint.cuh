// The backward for windows that do not overlap, in one kernel and with no scratch.
//
// The input then falls into boxes of one stride on each side, and each holds at most one window. A
// thread finds the winners of a box, and writes all of it: dy in the winner's cell, and zero in the
// rest. So each cell of dx is written once, and none is read.
#pragma once

#include "gradkern/cuda/pool/argmax_labels.cuh"

namespace gradkern::detail::gpu::pooling {

/// `grid` counts the boxes, the last of which may hold no window. Unless channels are innermost,
/// each row of a box must be an aligned packet of two cells.
template <class T, class Winners, class Access>
__global__ void __launch_bounds__(pool_threads)
    fill_stride_boxes(const sliding_windows<int> g, const quad_grid<Access> grid,
                      const Winners winners, const quad_tensor<const T, Access> dy,
                      const quad_tensor<T, Access> dx) {
  grid.for_each_quad([&](const quad_position<int>& own) {
    index_range<int> cells[3];
    bool has_window = true;
#pragma unroll
    for (int a = 0; a < 3; ++a) {
      const int start = g.axes[a].start_of(own.at[a]);
      cells[a] = {max(start, 0), min(start + g.axes[a].stride, g.axes[a].in)};
      has_window &= own.at[a] < g.axes[a].out;
    }
    quad<T> gradients{};
    argmax_labels<int> argmax({no_index, no_index, no_index, no_index});
    if (has_window) {
      gradients = dy.load(own);
      argmax = argmax_labels<int>(winners.labels(g, grid, own));
    }

    const auto channels = dx.of(own);
    const auto value = [&](int i, const int(&cell)[3]) {
      return argmax.matches(i, g.number(cell) - g.base(own.at)) ? gradients[i] : T{};
    };
    if (cells[2].begin >= cells[2].end) return;
#pragma unroll 1
    for (int d = cells[0].begin; d < cells[0].end; ++d) {
#pragma unroll 1
      for (int h = cells[1].begin; h < cells[1].end; ++h) {
        int w = cells[2].begin;
        if (grid.channels_innermost()) {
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
