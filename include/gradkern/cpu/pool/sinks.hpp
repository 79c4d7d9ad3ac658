// The epilogues of the tiled kernels: store y, store y and the indices, or add dy to dx.
//
// A kernel announces each tile of outputs with `begin_tile`. It then calls `sink(run, winners,
// origin)` for each run in that tile, where a winner's position is `origin` plus its label.
#pragma once

#include "gradkern/cpu/pool/clear.hpp"
#include "gradkern/cpu/pool/gradient.hpp"
#include "gradkern/cpu/pool/line.hpp"
#include "gradkern/cpu/pool/output_run.hpp"

namespace gradkern::detail::pooling {

template <class T, class Arch>
struct value_sink {
  static constexpr bool labelled = false;
  volume<T> y;

  void begin_tile(const window_grid& /*g*/, const pool_tile& /*outputs*/) const {}

  template <class Line>
  [[gnu::noinline]] void operator()(const output_run& run, const Line winners,
                                    index_t /*origin*/) const {
    const run_cursor<T> to(y, run);
    const index_t length = run.length;
    with_strip<T, Arch>(to.lane_step, run.count, [&](const auto& lanes) GRADKERN_INLINE {
      for (index_t i = 0; i < length; ++i) lanes.store(to.at(i), winners[i].value);
    });
  }
};

template <class T, class Arch>
struct index_sink : value_sink<T, Arch> {
  static constexpr bool labelled = true;
  volume<index_t> indices;

  template <class Line>
  [[gnu::noinline]] void operator()(const output_run run, const Line winners,
                                    index_t origin) const {
    value_sink<T, Arch>::operator()(run, winners, origin);
    const run_cursor<index_t> to(indices, run);
    for (index_t i = 0; i < run.length; ++i) {
      winners[i].store_indices(to.at(i), to.lane_step, run.count, origin);
    }
  }
};

/// Adds each gradient to its window's winner. Windows may share a winner, so these additions are
/// scalar, and they bound the speed of the backward where windows overlap.
template <class T, class Arch>
struct adding_sink {
  static constexpr bool labelled = true;
  volume<const T> dy;
  gradient_sums<T> sums;

  /// Clears cells just before they are added to, so that they are still in cache then.
  void begin_tile(const window_grid& g, const pool_tile& outputs) const {
    if (sums.uncleared != nullptr) clear(*sums.uncleared, first_reached_by(g, outputs));
  }

  template <class Line>
  [[gnu::noinline]] void operator()(const output_run run, const Line winners,
                                    index_t origin) const {
    const run_cursor<const T> from(dy, run);
    for (index_t i = 0; i < run.length; ++i) from.prefetch(i);
    // A missing label is negative, so this range leaves it out too.
    const interval wanted =
        intersect({sums.band.begin - origin, sums.band.end - origin}, {0, max_extent});
    const index_t step = sums.position_step;
    for (index_t lane = 0; lane < run.count; ++lane) {
      auto* cells =
          sums.cell(run.c + (run.lane_axis == channel_axis ? lane : 0), origin + wanted.begin);
      const T* gradient = from.first + lane * from.lane_step;
      for (index_t i = 0; i < run.length; ++i) {
        const index_t place = winners.label(i, lane) - wanted.begin;
        if (is_below(place, wanted.size())) [[likely]]
          cells[place * step] += widen(gradient[i * from.step]);
      }
    }
  }
};

}  // namespace gradkern::detail::pooling
