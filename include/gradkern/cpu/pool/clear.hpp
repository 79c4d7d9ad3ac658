// Zeros dx for a backward pass that adds into it. That goes a box at a time, just before the box is
// added to, so that each cache line of dx comes from memory only once.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "gradkern/cpu/pool/windows.hpp"

namespace gradkern::detail::pooling {

/// Zeros a box of `v`, in runs that are as long as its strides allow.
template <class T>
void clear(const volume<T>& v, const pool_tile& box) {
  struct loop {
    index_t count, step;
  };
  std::array<loop, 4> loops{{{box.cells[2].size(), v.strides[4]},
                             {box.cells[1].size(), v.strides[3]},
                             {box.cells[0].size(), v.strides[2]},
                             {box.channels.size(), v.strides[1]}}};
  if (std::any_of(loops.begin(), loops.end(), [](loop l) { return l.count == 0; })) return;
  if (v.strides[1] == 1) std::rotate(loops.begin(), loops.begin() + 3, loops.end());
  loop& run = loops[0];
  for (loop* next = &loops[1]; next != loops.data() + loops.size(); ++next) {
    if (run.count > 1 && next->step != run.count * run.step) continue;
    run = {run.count * next->count, run.count > 1 ? run.step : next->step};
    next->count = 1;
  }
  T* first =
      &v(box.n, box.channels.begin, box.cells[0].begin, box.cells[1].begin, box.cells[2].begin);
  for (index_t k = 0; k < loops[3].count; ++k) {
    for (index_t j = 0; j < loops[2].count; ++j) {
      for (index_t i = 0; i < loops[1].count; ++i) {
        T* start = first + k * loops[3].step + j * loops[2].step + i * loops[1].step;
        if (run.step == 1) {
          std::fill_n(start, run.count, T{});
        } else {
          for (index_t cell = 0; cell < run.count; ++cell) start[cell * run.step] = T{};
        }
      }
    }
  }
}

/// Zeros the cells of some channels of dx that lie past the last window along an axis.
template <class T>
void clear_unread(const window_grid& g, const volume<T>& dx, index_t n, interval channels) {
  pool_tile rest{n, channels, {{{0, g.in[0]}, {0, g.in[1]}, {0, g.in[2]}}}};
  for (std::size_t a = 0; a < 3; ++a) {
    const index_t read = inputs_under(g.axes[a], {0, g.out[a]}, g.in[a]).end;
    rest.cells[a] = {read, g.in[a]};
    clear(dx, rest);
    rest.cells[a] = {0, read};
  }
}

/// The cells that a tile of outputs is the first to reach, when tiles come in row-major order. The
/// last along an axis also takes the cells past its windows, so every cell is in one such box.
inline pool_tile first_reached_by(const window_grid& g, pool_tile t) {
  for (std::size_t a = 0; a < 3; ++a) {
    const auto reached = [&](index_t outputs) {
      if (outputs == 0 || outputs == g.out[a]) return outputs == 0 ? 0 : g.in[a];
      return std::clamp<index_t>(inputs_under(g.axes[a], {0, outputs}, g.in[a]).end, 0, g.in[a]);
    };
    t.cells[a] = {reached(t.cells[a].begin), reached(t.cells[a].end)};
  }
  return t;
}

}  // namespace gradkern::detail::pooling
