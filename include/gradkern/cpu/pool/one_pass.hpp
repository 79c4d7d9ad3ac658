// The kernel for windows that share no cell: each is scanned in registers, and each cell read once.
#pragma once

#include "gradkern/cpu/pool/columns.hpp"

namespace gradkern::detail::pooling {

/// Calls `sink(row, column, winners)` for each vector of a tile of outputs. Arguments come by value
/// because a vector store may alias anything that the compiler cannot see to be local.
template <class Column, class T, class Sink>
[[gnu::noinline]] void pool_in_one_pass(const geometry g, const volume<const T> x, const tile t,
                                        const Sink sink) {
  using best = typename Column::best;
  for (index_t d = t.cells[0].begin; d < t.cells[0].end; ++d) {
    const tap_run depth(g.axes[0], d, g.in[0]);
    for (index_t h = t.cells[1].begin; h < t.cells[1].end; ++h) {
      const output_row row{t.n, d, h, depth, {g.axes[1], h, g.in[1]}, g.in[1], g.in[2]};
      Column::for_each(g, t, [&](const Column& at) GRADKERN_INLINE {
        best winners = best::start(best::all(row.empty() || at.empty() ? no_index : 0));
        row.for_each_input(x, [&](const T* start, index_t label)
                                  GRADKERN_INLINE { at.offer_taps(x, start, label, winners); });
        sink(row, at, winners);
      });
    }
  }
}

}  // namespace gradkern::detail::pooling
