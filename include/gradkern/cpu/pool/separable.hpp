// The general kernel, which takes maxima along the width, then the height, then the depth.
//
// A 3x3x3 window then takes 6 comparisons in place of 26. In this order of axes, the winner of a
// row or a plane stands for its cells without changing which of tied maxima comes first.
//
//   for each output plane d of a tile:
//     for each input plane z that d is the first to need:
//       rows             = maxima along the width of each row of x[z]     (width_pass.hpp)
//       planes[z % ring] = maxima of rows along the height
//     give the sink the maxima of planes along the depth                   (sinks.hpp)
//
// `rows` and the ring of `planes` are scratch, which plan.hpp fits in half of L2. Registers hold
// only the running argmax of one or two vectors of windows. Labels are carried only if the sink
// wants them.
#pragma once

#include "gradkern/cpu/pool/width_pass.hpp"

namespace gradkern::detail::pooling {

/// The partial maxima of one tile.
template <class Line>
struct partial_maxima {
  Line rows;        // along width, for each input row of one plane; later, the results
  Line planes;      // along width and height, for each output row of the last few planes
  index_t ring;     // how many planes are kept
  index_t columns;  // the vectors of maxima in one row of either
};

/// The pass along the height: from `partial.rows`, which start at input row `first_row`, to the
/// rows `outputs` of `plane`.
template <class Line>
[[gnu::noinline]] void reduce_height(const window_grid& g, interval outputs, index_t first_row,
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
      scan_windows(down ? rows.size() : columns, taps.count, candidate,
                   down ? (out + i).every(columns) : out + i * columns);
    }
  });
}

/// The pass along the depth: from `partial.planes`, each of `plane` columns, to one plane of
/// results, which it returns. The results overwrite `partial.rows`, which are dead by then.
template <class Line>
[[gnu::noinline]] Line reduce_depth(const tap_run taps, index_t plane,
                                    const partial_maxima<Line> partial) {
  const index_t first_in_ring = taps.first % partial.ring;
  const auto plane_of = [&](index_t tap) GRADKERN_INLINE {
    const index_t in_ring = first_in_ring + tap * taps.step;
    return partial.planes + (in_ring < partial.ring ? in_ring : in_ring - partial.ring) * plane;
  };
  if (taps.count == 1) return plane_of(0);
  scan_windows(
      plane, taps.count, [&](index_t i, index_t tap) GRADKERN_INLINE { return plane_of(tap)[i]; },
      partial.rows);
  return partial.rows;
}

/// Calls `sink(run, winners, origin)` over a tile of outputs, a plane at a time.
template <class T, class Rows, class Line, class Sink>
void pool_separably(const window_grid& g, const volume<const T>& x, const pool_tile& t,
                    const Rows& rows, const partial_maxima<Line>& partial, const Sink& sink) {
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
    sink.begin_tile(g, {t.n, t.channels, {{{d, d + 1}, t.cells[1], t.cells[2]}}});
    rows.for_each_run(t, d, results,
                      [&](const output_run& run, Line winners) { sink(run, winners, origin); });
  }
}

}  // namespace gradkern::detail::pooling
