// The general kernel: maxima along width, then height, then depth. A 3x3x3 window
// takes 6 comparisons in place of 26, and this order of axes keeps the row-major tie rule.
#pragma once

#include "gradkern/cpu/pool/width_pass.hpp"

namespace gradkern::detail::pooling {

/// The partial maxima of one tile.
template <class Line>
struct partial_maxima {
  Line rows;        // along width, for each input row of one plane; later, the results
  Line planes;      // along width and height, for each output row of the last few planes
  index_t ring;     // how many planes are kept
  index_t columns;  // in one row
};

/// Turns `partial.rows`, which start at input row `first_row`, into one plane.
template <class Line>
[[gnu::noinline]] void reduce_height(const geometry& g, interval outputs, index_t first_row,
                                     const partial_maxima<Line> partial, const Line plane) {
  const index_t columns = partial.columns;
  const index_t stride = g.axes[1].stride;
  for_each_stretch(g.axes[1], outputs, g.in[1], [&](interval rows, tap_run taps) GRADKERN_INLINE {
    const Line in = partial.rows + (taps.count > 0 ? taps.first - first_row : 0) * columns;
    const Line out = plane + (rows.begin - outputs.begin) * columns;
    const index_t tap_step = taps.count > 1 ? taps.step * columns : 0;
    // The inner loop takes the longer side.
    const bool down = rows.size() > columns;
    for (index_t i = 0; i < (down ? columns : rows.size()); ++i) {
      const Line first = in + (down ? i : i * stride * columns);
      const index_t step = down ? stride * columns : 1;
      const auto candidate = [&](index_t window, index_t tap) GRADKERN_INLINE {
        return (first + tap * tap_step).every(step)[window];
      };
      scan(down ? rows.size() : columns, taps.count, candidate,
           down ? (out + i).every(columns) : out + i * columns);
    }
  });
}

/// Turns `partial.planes`, each of `plane` columns, into one plane of results, which it returns.
template <class Line>
[[gnu::noinline]] Line reduce_depth(const tap_run taps, index_t plane,
                                    const partial_maxima<Line> partial) {
  const index_t first_slot = taps.first % partial.ring;
  const auto plane_of = [&](index_t tap) GRADKERN_INLINE {
    const index_t slot = first_slot + tap * taps.step;
    return partial.planes + (slot < partial.ring ? slot : slot - partial.ring) * plane;
  };
  if (taps.count == 1) return plane_of(0);
  scan(
      plane, taps.count, [&](index_t i, index_t tap) GRADKERN_INLINE { return plane_of(tap)[i]; },
      partial.rows);
  return partial.rows;
}

/// Calls `sink(run, winners, origin)` over a tile of outputs, a plane at a time.
template <class T, class Rows, class Line, class Sink>
void pool_separably(const geometry& g, const volume<const T>& x, const tile& t, const Rows& rows,
                    const partial_maxima<Line>& partial, const Sink& sink) {
  const interval under = inputs_under(g.axes[1], t.cells[1], g.in[1]);
  const index_t plane = t.cells[1].size() * partial.columns;
  const index_t origin = origin_of(g, t);
  index_t z = 0;  // the first input plane that has not been reduced
  for (index_t d = t.cells[0].begin; d < t.cells[0].end; ++d) {
    const interval planes = inputs_under(g.axes[0], {d, d + 1}, g.in[0]);
    for (z = std::max(z, planes.begin); z < planes.end; ++z) {
      if (!under.empty()) rows.reduce(g, x, t, {z, under, origin}, partial.rows);
      reduce_height(g, t.cells[1], under.begin, partial, partial.planes + z % partial.ring * plane);
    }
    const Line results = reduce_depth({g.axes[0], d, g.in[0]}, plane, partial);
    sink.expect(g, {t.n, t.channels, {{{d, d + 1}, t.cells[1], t.cells[2]}}});
    rows.for_each_run(t, d, results,
                      [&](const output_run& run, Line winners) { sink(run, winners, origin); });
  }
}

}  // namespace gradkern::detail::pooling
