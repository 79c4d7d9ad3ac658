// The kernel for a window so large that its partial maxima fit no cache. It scans one window at a
// time, with channels on the lanes and the argmax in registers, and shares no work between windows.
#pragma once

#include <algorithm>

#include "gradkern/cpu/pool/line.hpp"
#include "gradkern/cpu/pool/output_run.hpp"

namespace gradkern::detail::pooling {

/// Puts the winners of a tile's one window in `result`, and returns the origin of their labels.
template <class Arch, class T, class Line>
[[gnu::noinline]] index_t scan_whole_window(const window_grid& g, const volume<const T>& x,
                                            const pool_tile& t, const Line result) {
  using argmax = typename Line::argmax;
  const tap_run depth(g.axes[0], t.cells[0].begin, g.in[0]);
  const tap_run height(g.axes[1], t.cells[1].begin, g.in[1]);
  const tap_run width(g.axes[2], t.cells[2].begin, g.in[2]);
  const strip<T, Arch> channels(x.strides[1], t.channels.size());
  const index_t origin = position_of(g, depth.first, height.first, width.first);

  argmax winners = argmax::none();
  if (std::min({depth.count, height.count, width.count}) > 0) winners.label = argmax::broadcast(0);
  for (index_t i = 0, d = depth.first; i < depth.count; ++i, d += depth.step) {
    for (index_t j = 0, h = height.first; j < height.count; ++j, h += height.step) {
      for (index_t k = 0, w = width.first; k < width.count; ++k, w += width.step) {
        winners.update({channels.load(&x(t.n, t.channels.begin, d, h, w)),
                        argmax::broadcast(position_of(g, d, h, w) - origin)});
      }
    }
  }
  result.put(0, winners);
  return origin;
}

/// Calls `sink(run, winners, origin)` for a tile of one output and at most a vector of channels.
template <class Arch, class T, class Sink>
void pool_directly(const window_grid& g, const volume<const T>& x, const pool_tile& t,
                   const Sink& sink) {
  using batch = typename simd<T, Arch>::batch;
  batch storage[2];
  const maxima_line<batch, Sink::labelled> result{storage};
  const index_t origin = scan_whole_window<Arch>(g, x, t, result);
  sink.begin_tile(g, t);
  sink({t.n, t.channels.begin, t.cells[0].begin, t.cells[1].begin, t.cells[2].begin, channel_axis,
        t.channels.size(), 1, 0, 0},
       result, origin);
}

}  // namespace gradkern::detail::pooling
