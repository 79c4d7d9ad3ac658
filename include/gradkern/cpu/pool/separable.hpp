// The kernel for windows that overlap: maxima along width, then height, then depth. A 3x3x3 window
// takes 6 comparisons in place of 26, and this order of axes keeps the row-major tie rule.
#pragma once

#include "gradkern/cpu/pool/width_pass.hpp"

namespace gradkern::detail::pooling {

/// The partial maxima of one tile.
template <class Line>
struct partial_maxima {
  Line rows;        // along width, for each input row of one plane
  Line planes;      // along width and height, for each output row of the last few planes
  index_t ring;     // how many planes are kept
  index_t columns;  // in one row
};

/// The winners among `taps`. `line_of(offset)` holds those of the tap `offset` inputs past the
/// first, and one input is `positions` positions.
template <class Line, class LineOf>
GRADKERN_INLINE inline auto merge_taps(const tap_run& taps, index_t positions,
                                       const LineOf& line_of) {
  using best = typename Line::best;
  if (taps.count == 0) return best::start(best::all(no_index));
  best winners = line_of(0).get();
  for (index_t i = 1, at = taps.step; i < taps.count; ++i, at += taps.step) {
    const best next = line_of(at).get();
    winners.offer(next.value, next.label + best::all(at * positions));
  }
  return winners;
}

/// Turns `partial.rows`, which start at input row `first_row`, into one plane.
template <class Line>
[[gnu::noinline]] void reduce_height(const geometry g, interval outputs, index_t first_row,
                                     const partial_maxima<Line> partial, Line out) {
  for (index_t h = outputs.begin; h < outputs.end; ++h) {
    const tap_run taps(g.axes[1], h, g.in[1]);
    for (index_t i = 0; i < partial.columns; ++i, out = out + 1) {
      out.put(merge_taps<Line>(taps, g.in[2], [&](index_t at) GRADKERN_INLINE {
        return partial.rows + ((taps.first - first_row + at) * partial.columns + i);
      }));
    }
  }
}

/// Turns `partial.planes` into output plane `d`, and hands that to the sink.
template <class Rows, class Line, class Sink>
[[gnu::noinline]] void reduce_depth(const geometry g, const tile t, index_t d,
                                    const partial_maxima<Line> partial, const Sink sink) {
  const tap_run depth(g.axes[0], d, g.in[0]);
  const index_t plane = t.cells[1].size() * partial.columns;
  const index_t first_slot = depth.first % partial.ring;
  Line next = partial.planes;
  for (index_t h = t.cells[1].begin; h < t.cells[1].end; ++h) {
    const output_row row{t.n, d, h, depth, {g.axes[1], h, g.in[1]}, g.in[1], g.in[2]};
    Rows::for_each_column(g, t, [&](const column& at) GRADKERN_INLINE {
      sink(row, at, merge_taps<Line>(depth, g.in[1] * g.in[2], [&](index_t offset) GRADKERN_INLINE {
             const index_t slot = first_slot + offset;
             return next + (slot < partial.ring ? slot : slot - partial.ring) * plane;
           }));
      next = next + 1;
    });
  }
}

/// Calls `sink(row, column, winners)` for each vector of a tile of outputs.
template <class T, class Rows, class Line, class Sink>
void pool_separably(const geometry& g, const volume<const T>& x, const tile& t, const Rows& rows,
                    const partial_maxima<Line>& partial, const Sink& sink) {
  const interval input_rows = inputs_under(g.axes[1], t.cells[1], g.in[1]);
  const index_t plane = t.cells[1].size() * partial.columns;
  index_t z = 0;  // the first input plane that has not been reduced
  for (index_t d = t.cells[0].begin; d < t.cells[0].end; ++d) {
    const interval planes = inputs_under(g.axes[0], {d, d + 1}, g.in[0]);
    for (z = std::max(z, planes.begin); z < planes.end; ++z) {
      rows.reduce(g, x, t, z, input_rows, partial.rows);
      reduce_height(g, t.cells[1], input_rows.begin, partial,
                    partial.planes + z % partial.ring * plane);
    }
    reduce_depth<Rows>(g, t, d, partial, sink);
  }
}

}  // namespace gradkern::detail::pooling
