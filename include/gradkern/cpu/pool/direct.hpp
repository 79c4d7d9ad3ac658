// The kernel for a window so large that its partial maxima fit no cache: it keeps none.
#pragma once

#include <algorithm>

#include "gradkern/cpu/pool/geometry.hpp"
#include "gradkern/cpu/pool/line.hpp"

namespace gradkern::detail::pooling {

/// Puts the winners of a tile's one window in `result`, and returns the origin of their labels.
template <class Arch, class T, class Line>
[[gnu::noinline]] index_t scan_whole_window(const geometry& g, const volume<const T>& x,
                                            const tile& t, const Line result) {
  using best = typename Line::best;
  const tap_run depth(g.axes[0], t.cells[0].begin, g.in[0]);
  const tap_run height(g.axes[1], t.cells[1].begin, g.in[1]);
  const tap_run width(g.axes[2], t.cells[2].begin, g.in[2]);
  const strip<T, Arch> channels(x.strides[1], t.channels.size());
  const index_t origin = position_of(g, depth.first, height.first, width.first);

  best winners = best::none();
  if (std::min({depth.count, height.count, width.count}) > 0) winners.label = best::all(0);
  for (index_t i = 0, d = depth.first; i < depth.count; ++i, d += depth.step) {
    for (index_t j = 0, h = height.first; j < height.count; ++j, h += height.step) {
      for (index_t k = 0, w = width.first; k < width.count; ++k, w += width.step) {
        winners.offer({channels.load(&x(t.n, t.channels.begin, d, h, w)),
                       best::all(position_of(g, d, h, w) - origin)});
      }
    }
  }
  result.put(0, winners);
  return origin;
}

/// Calls `sink(run, winners, origin)` for a tile of one output and at most a vector of channels.
template <class Arch, class T, class Sink>
void pool_directly(const geometry& g, const volume<const T>& x, const tile& t, const Sink& sink) {
  using batch = typename simd<T, Arch>::batch;
  batch storage[2];
  const line<batch, Sink::labelled> result{storage};
  const index_t origin = scan_whole_window<Arch>(g, x, t, result);
  sink.expect(g, t);
  sink({t.n, t.channels.begin, t.cells[0].begin, t.cells[1].begin, t.cells[2].begin, channel_axis,
        t.channels.size(), 1, 0, 0},
       result, origin);
}

}  // namespace gradkern::detail::pooling
