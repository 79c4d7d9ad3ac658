// The weight gradient's fallback: the direct sum for the elements of dw that the guard has
// rejected.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "gradkern/cpu/conv/pass.hpp"
#include "gradkern/cpu/conv/winograd/blocking.hpp"
#include "gradkern/cpu/conv/winograd/guard.hpp"
#include "gradkern/cpu/conv/winograd/raw_tiles.hpp"
#include "gradkern/cpu/conv/winograd/strip_reader.hpp"
#include "gradkern/cpu/ukernels/gemm.hpp"

namespace gradkern::detail {

/// One task of a weight gradient: some tiles, the taps of one subkernel, and some channels of x and
/// of dy. Its results are a matrix, with a row for each tap and channel of x, in that order.
template <class T>
struct weight_task {
  subkernel sub;
  interval tiles;
  source_volume<T> x;
  source_volume<T> dy;
  index_t columns;  // dy's channels, in whole vectors

  index_t x_channels() const { return x.raw.sizes[1]; }
  index_t rows() const { return product(sub.taps()) * x_channels(); }
};

/// Copies a few tiles of x and dy at a time, and multiplies with the rejected elements as rows and
/// the positions as runs. That is the direct engine's product, and runs at about its speed.
template <class T, class Arch>
class weight_fallback {
  using S = accumulator_t<T>;
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  static constexpr index_t lanes = io::lanes;

 public:
  weight_fallback(const conv_weight_problem<T>& p, const winograd_axes& axes,
                  const winograd_blocking& blocking, scratch_layout& layout)
      : tiles_(std::min(raw_batch_tiles(axes), 256 / tile_targets(axes))),
        x_(p.x, axes, &winograd_part::sources, tiles_, blocking.c_block),
        dy_(p.dy, axes, &winograd_part::targets, tiles_, blocking.k_block),
        rows_(layout.reserve<gemm_row>(max_subkernel_taps(axes) * blocking.c_block)),
        runs_(layout.reserve<gemm_run>(tiles_ * tile_targets(axes))) {}

  /// The elements of the `arena` that a call needs.
  index_t arena_size() const { return x_.size() + dy_.size(); }

  /// A few tiles from all over a task, which `accepts_by_terms` copies as it comes to need them.
  struct sample {
    S* arena;
    scratch memory;
    index_t tiles = 0;
    index_t runs = 0;
  };

  /// Whether the guard accepts one vector of `results`, given the terms that the sampled tiles add
  /// to it.
  [[gnu::noinline]] bool accepts_by_terms(const weight_task<T>& task, sample& from, index_t row,
                                          index_t column, batch results,
                                          const winograd_guard<S, Arch>& guard) const {
    constexpr index_t terms_per_check = 16;
    const index_t most = std::clamp<index_t>(task.tiles.size() / 32, 1, tiles_);
    const index_t step = task.tiles.size() / most;
    const S* x = from.arena + x_offset(task, row);
    gemm_run* runs = from.memory(runs_);
    signed_term_sums<S, Arch> terms;
    for (index_t i = 0; i < from.runs || from.tiles < most;) {
      if (i == from.runs) {
        const index_t number = task.tiles.begin + from.tiles * step + step / 2;
        from.runs =
            copy_tiles(task, {number, number + 1}, from.tiles++, from.arena, runs + from.runs) -
            runs;
      }
      for (const index_t end = std::min(i + terms_per_check, from.runs); i < end; ++i)
        terms.add(x[runs[i].a] * io::load(from.arena + runs[i].b + column));
      if (guard.accepts(results, terms)) return true;
    }
    return false;
  }

  /// Replaces the rejected vectors of `results` by their direct sums. `rejected` has a flag for
  /// each vector, and `sums` is scratch memory as large as `results`.
  void operator()(const weight_task<T>& task, const bool* rejected, S* results, S* sums, S* arena,
                  scratch memory) const {
    const index_t vectors = task.columns / lanes;
    const index_t per_panel = panel_width<S, Arch>(task.columns) / lanes;
    std::fill_n(sums, task.rows() * task.columns, S{});
    for (index_t first = task.tiles.begin; first < task.tiles.end; first += tiles_) {
      const interval now = intersect({first, first + tiles_}, task.tiles);
      const std::span<const gemm_run> runs(memory(runs_),
                                           copy_tiles(task, now, 0, arena, memory(runs_)));
      prefetcher ahead;
      const index_t round = task.sub.parts[2].round();
      const interval next = intersect(
          {round_up(first + tiles_, round), round_up(first + 2 * tiles_, round)}, task.tiles);
      strip_reader<T, Arch>::queue_prefetch(task.x.raw, task.sub, &winograd_part::sources, next,
                                            ahead);
      strip_reader<T, Arch>::queue_prefetch(task.dy.raw, task.sub, &winograd_part::targets, next,
                                            ahead);
      ahead.spread_over(gemm_tile_count<S, Arch>(task.rows(), task.columns));
      for (index_t panel = 0; panel * per_panel < vectors && !runs.empty(); ++panel) {
        interval wanted;
        const std::span<const gemm_row> rows =
            list_rows(task, rejected, piece(panel, per_panel, vectors), wanted, memory(rows_));
        if (rows.empty()) continue;
        gemm<S, Arch>(rows, wanted.size())({.a = arena,
                                            .b = arena + wanted.begin * lanes,
                                            .c = sums + wanted.begin * lanes,
                                            .runs = runs,
                                            .length = 1,
                                            .a_step = 0,
                                            .b_step = 0,
                                            .adds_to_c = true,
                                            .ahead = &ahead});
      }
    }
    for (index_t i = 0; i < task.rows() * vectors; ++i) {
      if (rejected[i]) io::store(results + i * lanes, io::load(sums + i * lanes));
    }
  }

 private:
  /// The offset of the cell of x that a row multiplies with a tile's first position of dy.
  index_t x_offset(const weight_task<T>& task, index_t row) const {
    const auto [depth, height, width] = task.sub.taps();
    const index_t tap = row / task.x_channels();
    return x_.template cells_at<S>(nullptr).offset(tap / width / height, tap / width % height,
                                                   tap % width) +
           row % task.x_channels();
  }

  /// Lists the rows that have a rejected vector among `vectors`, and widens `wanted` to hold those
  /// vectors.
  std::span<const gemm_row> list_rows(const weight_task<T>& task, const bool* rejected,
                                      interval vectors, interval& wanted, gemm_row* rows) const {
    const cube<S> cells = x_.template cells_at<S>(nullptr);
    gemm_row* end = rows;
    index_t start = 0;
    for_each_index(task.sub.taps(), [&](index_t d, index_t h, index_t w) {
      for (index_t c = 0; c < task.x_channels(); ++c, start += task.columns) {
        bool any = false;
        for (index_t v = vectors.begin; v < vectors.end; ++v) {
          if (!rejected[start / lanes + v]) continue;
          wanted = hull(wanted, {v, v + 1});
          any = true;
        }
        if (any) *end++ = {cells.offset(d, h, w) + c, start};
      }
    });
    return {rows, end};
  }

  /// Copies the tiles `numbers` into the batch, from place `ordinal` on. Lists a run, from `runs`
  /// on, for each position that adds anything to a sum, and returns the end of the list.
  gemm_run* copy_tiles(const weight_task<T>& task, interval numbers, index_t ordinal, S* arena,
                       gemm_run* runs) const {
    const subkernel& sub = task.sub;
    std::array<raw_tile, max_raw_tiles> sources;
    std::array<raw_tile, max_raw_tiles> targets;
    std::size_t count = 0;
    for (index_t number = numbers.begin; number < numbers.end; ++number) {
      const tile_index tile = sub.tile_at(number);
      const auto [d, h, w] = sub.target_counts(tile);
      if (d * h * w == 0) continue;
      targets[count] = {tile, {{{0, d}, {0, h}, {0, w}}}};
      sources[count] = {tile, sub.sources_of(targets[count].wanted)};
      ++count;
    }
    x_.copy(task.x, sub, {sources.data(), count}, ordinal, arena);
    dy_.copy(task.dy, sub, {targets.data(), count}, ordinal, arena + x_.size());

    for (std::size_t i = 0; i < count; ++i) {
      const cube<S> x = x_.cells_at(arena + sources[i].offset);
      const cube<S> dy = dy_.cells_at(arena + x_.size() + targets[i].offset);
      const spatial<index_t> counts =
          per_axis_of(targets[i].wanted, [](interval r) { return r.end; });
      const auto list = [&](bool with_zeros) {
        gemm_run* end = runs;
        for_each_index(counts, [&](index_t d, index_t h, index_t w) {
          if (with_zeros || !all_zero<Arch>(dy.at(d, h, w), task.columns))
            *end++ = {x.at(d, h, w) - arena, dy.at(d, h, w) - arena};
        });
        return end;
      };
      gemm_run* end = list(false);
      // Positions where dy is zero may be skipped only if x is finite, since 0 * inf is NaN.
      const auto read = per_axis_of(sources[i].wanted, [](interval r) { return r.end; });
      const bool may_skip = end - runs == product(counts) ||
                            all_finite<Arch>(x.data, task.x_channels(), read, x.strides);
      runs = may_skip ? end : list(true);
    }
    return runs;
  }

  index_t tiles_;  // in a batch, which sets the order of the sums
  raw_tiles<T, Arch> x_;
  raw_tiles<T, Arch> dy_;
  slot<gemm_row> rows_;
  slot<gemm_run> runs_;
};

}  // namespace gradkern::detail
