// The data pass's fallback: the direct sum for the targets that the guard has rejected.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

#include "gradkern/cpu/conv/common/panels.hpp"
#include "gradkern/cpu/conv/pass.hpp"
#include "gradkern/cpu/conv/winograd/blocking.hpp"
#include "gradkern/cpu/conv/winograd/raw_tiles.hpp"
#include "gradkern/cpu/conv/winograd/rejections.hpp"
#include "gradkern/cpu/conv/winograd/staged_tiles.hpp"
#include "gradkern/cpu/ukernels/gemm.hpp"

namespace gradkern::detail {

/// Collects the tiles that have rejected targets into batches that fit the L2 cache. Then
///
///     for each subkernel, and each block of source channels
///       copy the cells that the rejected targets read
///       for each panel of target channels
///         multiply, with the rejected targets as rows and the taps as runs
///
/// That is the direct engine's product, and runs at about its speed. Targets whose window holds
/// only zeros are skipped. No sum depends on what else is in its batch, so the bits do not depend
/// on how tasks are cut.
template <class T, class Arch>
class data_fallback {
  using S = accumulator_t<T>;
  using io = simd<S, Arch>;
  static constexpr index_t lanes = io::lanes;
  static constexpr index_t max_cells = index_t{max_points} * max_points * max_points;

 public:
  data_fallback(const conv_data_problem<T>& p, const source_volume<T>& source,
                const panel_layout& panels, const winograd_axes& axes,
                const winograd_blocking& blocking, scratch_layout& layout)
      : p_(p),
        source_(source),
        panels_(panels),
        c_block_(even_piece(p.source_channels(), 256 / sizeof(S), lanes)),
        k_block_(even_piece(blocking.k_block, 1024 / sizeof(S), panels.width)),
        tiles_(std::min(raw_batch_tiles(axes), blocking.tiles)),
        tile_(per_axis_of(axes, [](const winograd_axis& a) { return a.parts()[0].tile; })),
        sources_(p.source, axes, &winograd_part::sources, tiles_, c_block_),
        rows_(layout.reserve<gemm_row>(tiles_ * product(tile_))),
        bias_(layout.reserve<S>(k_block_)) {}

  /// The elements of the `arena` that a call needs.
  index_t arena_size() const { return sources_.size() + tiles_ * product(tile_) * k_block_; }

  /// Computes and stores the rejected targets of a task, in `whole_task` if that is set.
  void operator()(const winograd_task& task, const guard_tables<S>& tables,
                  const staged_tiles<S>& whole_task, prefetcher& ahead, S* arena,
                  scratch memory) const {
    // A window of zeros may be skipped only if all weights are finite, since 0 * inf is NaN.
    const bool skips_zeros =
        std::none_of(tables.weight_peaks, tables.weight_peaks + task.channels.size(),
                     [](S peak) { return std::isnan(peak); });
    for (index_t k = 0; k < task.channels.size(); k += k_block_) {
      const index_t first = task.channels.begin + k;
      batch_of_tiles batch{.task = task,
                           .whole_task = whole_task,
                           .channels = intersect({first, first + k_block_}, task.channels),
                           .panels = tables.panels + panels_.offset(0, k),
                           .ahead = &ahead,
                           .skips_zeros = skips_zeros,
                           .cells = arena,
                           .sums = dense_cube(arena + sources_.size(),
                                              {tile_[0], tile_[1], tiles_ * tile_[2]}, k_block_)};
      for (index_t ordinal = 0; ordinal < task.tiles.size(); ++ordinal) {
        const target_set* by_vector = tables.rejected.of(ordinal) + k / lanes;
        const target_set any = either(by_vector, {0, batch.vectors()});
        if (any != 0) batch.add(ordinal, by_vector, any);
        if (std::cmp_equal(batch.count, tiles_)) compute(batch, memory);
      }
      if (batch.count > 0) compute(batch, memory);
    }
  }

 private:
  struct rejected_tile {
    index_t ordinal;
    const target_set* by_vector;
    target_set any;         // the targets that are rejected in any vector
    target_set live;        // those whose window, in the cells now copied, holds more than zeros
    spatial<interval> box;  // the smallest box that holds `any`
  };

  struct batch_of_tiles {
    const winograd_task& task;
    const staged_tiles<S>& whole_task;
    interval channels;
    const S* panels;
    prefetcher* ahead;
    bool skips_zeros;
    S* cells;
    cube<S> sums;  // the tiles lie side by side along the width
    std::size_t count = 0;
    std::array<rejected_tile, max_raw_tiles> tiles{};
    std::array<raw_tile, max_raw_tiles> raw{};

    index_t vectors() const { return ceil_div(channels.size(), lanes); }
    cube<S> sums_of(std::size_t tile) const {
      return {sums.at(0, 0, static_cast<index_t>(tile) * task.first.parts[2].tile), sums.strides};
    }

    void add(index_t ordinal, const target_set* by_vector, target_set any) {
      const tile_index index = task.first.tile_at(task.tiles.begin + ordinal);
      const spatial<index_t> counts = task.first.target_counts(index);
      for (std::size_t i = 0; i < 3; ++i) any &= targets_between(i, {0, counts[i]});
      if (any == 0) return;
      spatial<interval> box{};
      for (std::size_t i = 0; i < 3; ++i) {
        for (index_t j = 0; j < max_tile; ++j) {
          if ((any & targets_between(i, {j, j + 1})) != 0) box[i] = hull(box[i], {j, j + 1});
        }
      }
      raw[count].index = index;
      tiles[count++] = {ordinal, by_vector, any, any, box};
    }

    /// Whether every target of a tile is rejected in every channel.
    bool is_whole(std::size_t tile) const {
      const target_set* first = tiles[tile].by_vector;
      return std::all_of(first, first + vectors(), [](target_set s) { return s == every_target; });
    }
  };

  /// The union of the sets of some vectors.
  static target_set either(const target_set* by_vector, interval vectors) {
    target_set any = 0;
    for (index_t v = vectors.begin; v < vectors.end; ++v) any |= by_vector[v];
    return any;
  }

  /// Computes and stores the targets of a batch, and leaves it empty.
  void compute(batch_of_tiles& batch, scratch memory) const {
    const auto update_sums = [&](const auto& update) {
      for (std::size_t i = 0; i < batch.count; ++i) {
        for_each_target(batch.tiles[i].any, [&](index_t d, index_t h, index_t w) {
          S* sums = batch.sums_of(i).at(d, h, w);
          for (index_t k = 0, end = batch.channels.size(); k < end; k += lanes)
            io::store(sums + k, update(sums + k, k));
        });
      }
    };
    update_sums([](const S*, index_t) { return typename io::batch(S{}); });
    const index_t sources = p_.source_channels();
    for_each_subkernel(batch.task.parts, [&](const subkernel& sub) {
      for (index_t c = 0; c < sources; c += c_block_) {
        const interval cs = intersect({c, c + c_block_}, {0, sources});
        copy_cells(batch, sub, source_.channels(in_group(batch.task.group, sources, cs)));
        multiply(batch, sub, cs, memory(rows_));
      }
    });
    const interval all = in_group(batch.task.group, p_.target_channels(), batch.channels);
    const auto out = epilogue_of<Arch>(p_, {0, p_.target.sizes[0]}, all);
    if (out.has_bias()) {
      S* bias = memory(bias_);
      out.copy_bias(bias, k_block_);
      update_sums([&](const S* sums, index_t k) { return io::load(sums) + io::load(bias + k); });
    }
    batch.whole_task ? stage(batch) : store(batch, out);
    batch.count = 0;
  }

  void copy_cells(batch_of_tiles& batch, const subkernel& sub,
                  const source_volume<T>& source) const {
    for (std::size_t i = 0; i < batch.count; ++i)
      batch.raw[i].wanted = sub.sources_of(batch.tiles[i].box);
    sources_.copy(source, sub, {batch.raw.data(), batch.count}, 0, batch.cells);
    for (std::size_t i = 0; i < batch.count && batch.skips_zeros; ++i) {
      batch.tiles[i].live = live_targets(batch.tiles[i].any, batch.raw[i].wanted,
                                         sources_.cells_at(batch.cells + batch.raw[i].offset), sub,
                                         source.raw.sizes[1]);
    }
  }

  /// Those of `targets` that read anything but zeros.
  static target_set live_targets(target_set targets, const spatial<interval>& read,
                                 const cube<S>& cells, const subkernel& sub, index_t channels) {
    target_set readers_of[3][max_points];  // by axis and cell, the targets that read it
    for (std::size_t i = 0; i < 3; ++i) {
      for (index_t cell = read[i].begin; cell < read[i].end; ++cell)
        readers_of[i][cell] = targets_between(i, {cell + 1 - sub.taps()[i], cell + 1});
    }
    target_set unseen = targets;
    for (index_t d = read[0].begin; d < read[0].end; ++d) {
      for (index_t h = read[1].begin; h < read[1].end; ++h) {
        for (index_t w = read[2].begin; w < read[2].end; ++w) {
          const target_set readers =
              unseen & readers_of[0][d] & readers_of[1][h] & readers_of[2][w];
          if (readers != 0 && !all_zero<Arch>(cells.at(d, h, w), channels)) unseen &= ~readers;
        }
      }
    }
    return targets & ~unseen;
  }

  void multiply(batch_of_tiles& batch, const subkernel& sub, interval cs, gemm_row* rows) const {
    const cube<S> cells = sources_.cells_at(batch.cells);
    std::array<gemm_run, max_cells> runs;
    gemm_run* runs_end = runs.data();
    for_each_index(sub.taps(), [&](index_t d, index_t h, index_t w) {
      const auto& [deep, high, wide] = sub.parts;
      const index_t tap =
          tap_number(p_.win, deep.subphase.taps[d], high.subphase.taps[h], wide.subphase.taps[w]);
      *runs_end++ = {cells.offset(d, h, w), tap * panels_.tap_pitch};
    });

    const index_t per_panel = panels_.width / lanes;
    for (index_t panel = 0; panel * per_panel < batch.vectors(); ++panel) {
      const interval all = piece(panel, per_panel, batch.vectors());
      interval vectors;
      gemm_row* rows_end = rows;
      for (std::size_t i = 0; i < batch.count; ++i) {
        const rejected_tile& tile = batch.tiles[i];
        for (index_t v = all.begin; v < all.end; ++v) {
          if ((tile.by_vector[v] & tile.live) != 0) vectors = hull(vectors, {v, v + 1});
        }
        const gemm_row first{batch.raw[i].offset, batch.sums_of(i).data - batch.sums.data};
        for_each_target(
            either(tile.by_vector, all) & tile.live, [&](index_t d, index_t h, index_t w) {
              *rows_end++ = {first.a + cells.offset(d, h, w), first.c + batch.sums.offset(d, h, w)};
            });
      }
      if (vectors.empty()) continue;
      gemm<S, Arch>({rows, rows_end}, vectors.size())(
          {.a = cells.data,
           .b = batch.panels + panel * panels_.panel_pitch + cs.begin * panels_.width +
                (vectors.begin - all.begin) * lanes,
           .c = batch.sums.data + vectors.begin * lanes,
           .runs = {runs.data(), runs_end},
           .length = cs.size(),
           .a_step = 1,
           .b_step = panels_.width,
           .adds_to_c = true,
           .ahead = batch.ahead});
    }
  }

  /// Passes a batch's sums to the epilogue. Neighbouring tiles that are wholly rejected go in one
  /// copy.
  static void store(const batch_of_tiles& batch, const epilogue<T, Arch>& all_samples) {
    const auto& [deep, high, wide] = batch.task.first.parts;
    for (std::size_t i = 0; i < batch.count; ++i) {
      const tile_index& first = batch.raw[i].index;
      const cube<S> sums = batch.sums_of(i);
      const auto out = all_samples.for_sample(first.n);
      const progression depth = deep.targets(first.at[0]);
      const progression height = high.targets(first.at[1]);
      progression across = wide.targets(first.at[2]);
      if (!batch.is_whole(i)) {
        store_some(batch.tiles[i], sums,
                   cut(cut(cut(out.target(), 2, depth), 3, height), 4, across), out.op());
        continue;
      }
      for (; i + 1 < batch.count && batch.is_whole(i + 1); ++i) {
        const tile_index& next = batch.raw[i + 1].index;
        const progression more = wide.targets(next.at[2]);
        if (!next.is_in_row_of(first) || more.first != across[across.count]) break;
        across.count += more.count;
      }
      const auto [plane, row, cell] = sums.strides;
      out.store({sums.data,
                 {1, batch.channels.size(), depth.count, height.count, across.count},
                 {0, 1, plane, row, cell}},
                spatial<progression>{depth, height, across});
    }
  }

  static void stage(const batch_of_tiles& batch) {
    const index_t first = batch.channels.begin - batch.task.channels.begin;
    for (std::size_t i = 0; i < batch.count; ++i) {
      const volume<S> to = batch.whole_task.of(batch.raw[i].index, batch.tiles[i].ordinal);
      store_some(batch.tiles[i], batch.sums_of(i), to.cut(1, first, batch.channels.size()), {});
    }
  }

  /// Stores only the rejected targets of a tile, since the others already hold their results.
  template <class To>
  static void store_some(const rejected_tile& tile, const cube<S> sums, const volume<To> to,
                         const output_op<S> output) {
    for (index_t k = 0; k < to.sizes[1]; k += lanes) {
      const index_t count = std::min(lanes, to.sizes[1] - k);
      std::array<gemm_row, std::numeric_limits<target_set>::digits> moves;
      gemm_row* end = moves.data();
      for_each_target(tile.by_vector[k / lanes] & tile.any, [&](index_t d, index_t h, index_t w) {
        *end++ = {sums.offset(d, h, w) + k, to.offset(0, k, d, h, w)};
      });
      if (to.strides[1] == 1) {
        for (const auto [from, at] : std::span(moves.data(), end))
          output.store(to.data + at, io::load(sums.data + from), count);
        continue;
      }
      // A channel at a time, since channels that lie a power of two apart evict each other.
      for (index_t lane = 0; lane < count; ++lane) {
        for (const auto [from, at] : std::span(moves.data(), end))
          output.store(to.data + at + lane * to.strides[1], sums.data[from + lane]);
      }
    }
  }

  const conv_data_problem<T>& p_;
  source_volume<T> source_;
  panel_layout panels_;
  index_t c_block_;
  index_t k_block_;
  index_t tiles_;  // in a batch
  spatial<index_t> tile_;
  raw_tiles<T, Arch> sources_;
  slot<gemm_row> rows_;
  slot<S> bias_;
};

}  // namespace gradkern::detail
