// The kernel for 3x3 windows of stride 1 or 2, on dense channels-first samples.
//
//   for each plane of a tile, and each vector of outputs along the width:
//     for each row of x under that column of vectors:
//       load the three taps along the width, and keep their winner
//       every `Stride` rows, put the winner of the last three rows in a line
//     give the sink that line                                               (sinks.hpp)
//
// It is the separable method with both passes in registers, and with no copy of x. A tap that lies
// in the padding reads the neighbouring row, and is replaced by -inf.
#pragma once

#include <algorithm>

#include "gradkern/cpu/pool/line.hpp"
#include "gradkern/cpu/pool/output_run.hpp"

namespace gradkern::detail::pooling {

inline bool takes_three_by_three(const window_grid& g, volume_layout x) {
  index_t dense = 1;
  for (std::size_t axis = 4; axis > 0; dense *= x.sizes[axis--]) {
    if (x.sizes[axis] > 1 && x.strides[axis] != dense) return false;
  }
  const index_t stride = g.axes[2].stride;
  return meets_input_densely(g, 0) && meets_input_densely(g, 1) && meets_input_densely(g, 2) &&
         g.axes[0].kernel == 1 && g.axes[1].kernel == 3 && g.axes[2].kernel == 3 && stride <= 2 &&
         g.axes[1].stride == stride && has_short_positions(g);
}

/// Copies `count` elements of an array from `first` on, with zeros for those that it does not have.
template <class T>
[[gnu::noinline]] void copy_around(const T* array, index_t size, index_t first, index_t count,
                                   T* to) {
  const interval inside = intersect({first, first + count}, {0, size});
  std::fill_n(to, count, T{});
  std::copy_n(array + inside.begin, inside.size(), to + (inside.begin - first));
}

/// Puts in `out` the winners of one vector of outputs from column `w` on, for each of `rows`. They
/// read the plane that starts at element `plane` of a sample, which has `size` elements.
template <class Arch, int Stride, class T, class Line>
[[gnu::noinline]] void scan_column(const window_grid& g, const T* sample, index_t size,
                                   index_t plane, interval rows, index_t w, index_t first_label,
                                   const Line out) {
  using io = simd<T, Arch>;
  using batch = typename io::batch;
  using argmax = typename Line::argmax;
  using labels = typename argmax::labels;
  using label_type = typename argmax::label_type;
  constexpr index_t lanes = io::lanes;
  constexpr index_t reach = Stride * lanes + 3 - Stride;  // the cells that the three taps load
  const index_t width = g.in[2];
  const index_t last_row = g.in[1] - 1;
  const index_t left = g.axes[2].input_at(w, 0);
  const labels starts =
      build<labels>([](int lane) { return label_type{lane * Stride}; }) + argmax::broadcast(left);
  const auto tap_of = [&](int tap, batch cells, labels row) GRADKERN_INLINE {
    const auto column = as_builtin(starts + argmax::broadcast(tap));
    const auto inside = (column >= 0) & (column < static_cast<label_type>(width));
    // If every cell is -inf, the first tap wins, and must then name the first cell inside x.
    return argmax{std::bit_cast<batch>(inside ? as_builtin(cells) : argmax::lowest),
                  row + std::bit_cast<labels>(column < 0 ? 0 : column)};
  };
  // A row in the padding stands for the nearest row, since a repeated cell changes no winner.
  const auto winner_of_row = [&](index_t h) GRADKERN_INLINE {
    const index_t start = std::clamp<index_t>(h, 0, last_row) * width;
    const index_t first = plane + start + left;
    T edge[std::size_t{reach}];
    const T* cells = edge;
    if (first >= 0 && first + reach <= size) [[likely]] {
      cells = sample + first;
    } else {
      copy_around(sample, size, first, reach, edge);
    }
    batch taps[3];
    if constexpr (Stride == 1) {
      GRADKERN_UNROLL (tap, 3) taps[tap] = io::load(cells + tap);
    } else {
      const batch low = io::load(cells);
      const batch high = io::load(cells + lanes);
      taps[0] = deinterleave<0>(low, high);
      taps[1] = deinterleave<1>(low, high);
      taps[2] = deinterleave<1>(io::load(cells + 1), io::load(cells + 1 + lanes));
    }
    const labels row = argmax::broadcast(first_label + start);
    argmax winners = tap_of(0, taps[0], row);
    winners.update(tap_of(1, taps[1], row));
    winners.update(tap_of(2, taps[2], row));
    return winners;
  };

  index_t h = g.axes[1].input_at(rows.begin, 0);
  argmax top = winner_of_row(h++);
  argmax middle = Stride == 1 ? winner_of_row(h++) : top;
  for (index_t i = 0; i < rows.size(); ++i) {
    if constexpr (Stride == 2) middle = winner_of_row(h++);
    const argmax bottom = winner_of_row(h++);
    top.update(middle);
    top.update(bottom);
    out.put(i, top);
    top = Stride == 1 ? middle : bottom;
    middle = bottom;
  }
}

/// Calls `sink(run, winners, origin)` over a tile of outputs. `line` has room for its height.
template <class Arch, class T, class Line, class Sink>
void pool_three_by_three(const window_grid& g, const volume<const T>& x, const pool_tile& t,
                         const Line line, const Sink& sink) {
  constexpr index_t lanes = simd<T, Arch>::lanes;
  const auto scan =
      g.axes[2].stride == 1 ? &scan_column<Arch, 1, T, Line> : &scan_column<Arch, 2, T, Line>;
  const index_t origin = origin_of(g, t);
  const interval h = t.cells[1];
  for (index_t c = t.channels.begin; c < t.channels.end; ++c) {
    sink.begin_tile(g, {t.n, {c, c + 1}, t.cells});
    for (index_t d = t.cells[0].begin; d < t.cells[0].end; ++d) {
      const index_t plane = position_of(g, g.axes[0].input_at(d, 0), 0, 0);
      for (index_t w = t.cells[2].begin; w < t.cells[2].end; w += lanes) {
        scan(g, x.data + t.n * x.strides[0], x.sizes[1] * x.positions(), c * x.positions() + plane,
             h, w, plane - origin, line);
        const index_t count = std::min(lanes, t.cells[2].end - w);
        sink({t.n, c, d, h.begin, w, width_axis, count, h.size(), 1, 0}, line, origin);
      }
    }
  }
}

}  // namespace gradkern::detail::pooling
