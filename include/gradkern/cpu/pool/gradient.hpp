// Clears dx, and adds gradients to it by position.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "gradkern/core/dtype.hpp"
#include "gradkern/cpu/pool/geometry.hpp"

namespace gradkern::detail::pooling {

/// Zeros a box of `v`, in runs that are as long as its strides allow.
template <class T>
void clear(const volume<T>& v, const tile& box) {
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

/// The cells that a tile of outputs is the first to reach, when tiles come in row-major order. The
/// last along an axis also takes the cells past its windows, so every cell is in one such box.
inline tile first_reached_by(const geometry& g, tile t) {
  for (std::size_t a = 0; a < 3; ++a) {
    const auto reached = [&](index_t outputs) {
      if (outputs == 0 || outputs == g.out[a]) return outputs == 0 ? 0 : g.in[a];
      return std::clamp<index_t>(inputs_under(g.axes[a], {0, outputs}, g.in[a]).end, 0, g.in[a]);
    };
    t.cells[a] = {reached(t.cells[a].begin), reached(t.cells[a].end)};
  }
  return t;
}

/// The same cells with all spatial axes merged into the last, if one stride leads through them.
template <class T>
std::optional<volume<T>> as_one_row(const volume<T>& v) {
  const index_t step = v.positions() < 2 ? 1 : offset_of_position(v, 1);
  const auto follows = [&](std::size_t axis, index_t positions) {
    return v.sizes[axis] == 1 ||
           (v.strides[axis] % positions == 0 && v.strides[axis] / positions == step);
  };
  if (v.positions() > 0 && !(follows(3, v.sizes[4]) && follows(2, v.sizes[3] * v.sizes[4])))
    return {};
  return volume<T>{v.data,
                   {v.sizes[0], v.sizes[1], 1, 1, v.positions()},
                   {v.strides[0], v.strides[1], 0, 0, step}};
}

/// Calls `visit(d, h, interval of w)` for each piece of a row in a range of positions of `v`.
template <class T, class Visit>
GRADKERN_INLINE inline void for_each_row(const volume<T>& v, interval positions,
                                         const Visit& visit) {
  for (index_t at = positions.begin; at < positions.end;) {
    const index_t row = at / v.sizes[4];
    const index_t w = at % v.sizes[4];
    const interval cells{w, std::min(w + positions.end - at, v.sizes[4])};
    visit(row / v.sizes[3], row % v.sizes[3], cells);
    at += cells.size();
  }
}

/// Whether `place` is from 0 to `count - 1`, in one comparison.
GRADKERN_INLINE inline bool is_below(index_t place, index_t count) {
  return static_cast<std::uint64_t>(place) < static_cast<std::uint64_t>(count);
}

/// Where the gradients of some channels and a band of positions add up: in dx, or in scratch.
template <class T>
struct gradient_sums {
  accumulator_t<T>* first;
  interval channels, band;
  index_t channel_step, position_step;
  /// dx, if the sums are in it. Whoever adds must then clear it first.
  const volume<T>* uncleared;

  accumulator_t<T>* cell(index_t c, index_t position) const {
    return first + (c - channels.begin) * channel_step + (position - band.begin) * position_step;
  }
};

}  // namespace gradkern::detail::pooling
