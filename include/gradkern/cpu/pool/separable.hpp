// The kernel for windows that overlap: maxima along width, then height, then depth. A 3x3x3 window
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

/// Writes a line of the winners among `taps`. `line_of(offset)` holds those of the tap `offset`
/// inputs past the first, and one input is `positions` positions.
template <class Line, class LineOf>
GRADKERN_INLINE inline void merge_lines(const tap_run taps, index_t positions, index_t columns,
                                        const LineOf& line_of, Line out) {
  using best = typename Line::best;
  if (taps.count == 0) {
    for (index_t i = 0; i < columns; ++i) (out + i).put(best::start(best::all(no_index)));
    return;
  }
  with_tap_count(taps.count, [&](auto count) GRADKERN_INLINE {
    for (index_t i = 0; i < columns; ++i) {
      best winners = (line_of(0) + i).get();
      for_each_later_tap(count, [&](index_t tap) GRADKERN_INLINE {
        const best next = (line_of(tap * taps.step) + i).get();
        winners.offer(next.value, next.label + best::all(tap * taps.step * positions));
      });
      (out + i).put(winners);
    }
  });
}

/// Turns `partial.rows`, which start at input row `first_row`, into one plane.
template <class Line>
[[gnu::noinline]] void reduce_height(const geometry g, interval outputs, index_t first_row,
                                     const partial_maxima<Line> partial, Line out) {
  for (index_t h = outputs.begin; h < outputs.end; ++h, out = out + partial.columns) {
    const tap_run taps(g.axes[1], h, g.in[1]);
    const auto line_of = [&](index_t offset) GRADKERN_INLINE {
      return partial.rows + (taps.first - first_row + offset) * partial.columns;
    };
    merge_lines(taps, g.in[2], partial.columns, line_of, out);
  }
}

/// Turns `partial.planes`, each of `plane` columns, into one plane of results in `partial.rows`.
template <class Line>
[[gnu::noinline]] void reduce_depth(const tap_run taps, index_t positions, index_t plane,
                                    const partial_maxima<Line> partial) {
  const index_t first_slot = taps.first % partial.ring;
  const auto line_of = [&](index_t offset) GRADKERN_INLINE {
    const index_t slot = first_slot + offset;
    return partial.planes + (slot < partial.ring ? slot : slot - partial.ring) * plane;
  };
  merge_lines(taps, positions, plane, line_of, partial.rows);
}

/// Hands output plane `d` to the sink.
template <class Rows, class Line, class Sink>
[[gnu::noinline]] void deliver(const geometry g, const tile t, index_t d, Line next,
                               const Sink sink) {
  const tap_run depth(g.axes[0], d, g.in[0]);
  for (index_t h = t.cells[1].begin; h < t.cells[1].end; ++h) {
    const output_row row{t.n, d, h, depth, {g.axes[1], h, g.in[1]}, g.in[1], g.in[2]};
    Rows::for_each_column(g, t, [&](const column& at) GRADKERN_INLINE {
      sink(row, at, next.get());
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
    reduce_depth({g.axes[0], d, g.in[0]}, g.in[1] * g.in[2], plane, partial);
    announce(sink, g, {t.n, t.channels, {{{d, d + 1}, t.cells[1], t.cells[2]}}});
    deliver<Rows>(g, t, d, partial.rows, sink);
  }
}

}  // namespace gradkern::detail::pooling
