// The engine for short windows. A task is a tile of the target, and all sums are gather.hpp's.
//
// The map is applied in two stages, with a block in L2 between them:
//
//   rows   depth and height. The lanes lie along a row, which this stage leaves alone.
//   width  the lanes are the channels, if those are contiguous. Otherwise, for each 32 rows:
//          transpose them into L1, gather with the rows as lanes, and transpose back.
//
// The transposes make any ratio as regular as any other. The width is the dearer stage, so it runs
// on the side that has fewer rows: first when sampling up, and last when sampling down. With
// contiguous channels, two stages pay only for windows that are tall, or overlap in three
// dimensions. Otherwise one gather takes the tile from tensor to tensor. A target's order of sums
// does not depend on its tile, so tiles may shrink to give each thread some.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "gradkern/cpu/blocks/copy.hpp"
#include "gradkern/cpu/resample/tap_table.hpp"
#include "gradkern/cpu/threads.hpp"

namespace gradkern::detail::resampling {

template <class Arch, class T>
class short_windows {
  using scalar = accumulator_t<T>;
  using extents = std::array<index_t, 5>;
  using tile_taps = spatial<axis_taps<scalar>>;

 public:
  static void run(const cpu& on, const resample_problem<T>& p) {
    const team threads(p.operation, on, (p.source.size() + p.target.size()) / grain);
    scratch_layout layout;
    const short_windows engine(p, threads.size(), layout);
    with_scratch(p.operation, on, layout, [&](const scratch& memory) {
      for (int worker = 0; worker < threads.size(); ++worker) {
        for (const auto& table : engine.tables_) table.clear(memory, worker);
      }
      threads.for_each(engine.tiles(),
                       [&](index_t tile, int worker) { engine.run_tile(tile, memory, worker); });
    });
  }

 private:
  enum class stages { one_gather, rows, width, rows_then_width, width_then_rows };

  static constexpr index_t transposed_rows = 32;
  static constexpr index_t transposed_cells = 512;  // of each row
  static constexpr index_t tall_window = 10;        // rows
  static constexpr index_t cached = arch_traits<Arch>::l3_bytes / sizeof(T);
  static constexpr index_t max_tile = arch_traits<Arch>::l2_bytes / 4 / sizeof(scalar);

  short_windows(const resample_problem<T>& p, int workers, scratch_layout& layout)
      : p_(p),
        channel_lanes_(p.source.strides[1] == 1 && p.target.strides[1] == 1),
        stages_(choose_stages()),
        traffic_(choose_traffic(workers)),
        tables_{{{p.maps[0], p.target.sizes[2], workers, layout},
                 {p.maps[1], p.target.sizes[3], workers, layout},
                 {p.maps[2], p.target.sizes[4], workers, layout}}},
        tile_(choose_tile(workers)) {
    const extents read = sources_of(tile_);
    if (!channel_lanes_ && stages_ != stages::rows) {
      columns_in_ = layout.reserve_for_workers<scalar>(read[4] * transposed_rows, workers);
      columns_out_ = layout.reserve_for_workers<scalar>(tile_[4] * transposed_rows, workers);
    }
    if (!has_two_stages()) return;
    middle_ =
        layout.reserve_for_workers<scalar>(middle_block(read, tile_, nullptr).size(), workers);
  }

  stages choose_stages() const {
    const auto& [depth, height, width] = p_.maps;
    const volume<const T>& from = p_.source;
    const volume<T>& to = p_.target;
    const bool adds_rows = from.sizes[2] * from.sizes[3] < to.sizes[2] * to.sizes[3];
    if (channel_lanes_) {
      const bool dense_rows = from.strides[4] == to.sizes[1] && to.strides[4] == to.sizes[1];
      const bool overlaps =
          width.rule == axis_rule::linear || width.window.kernel > width.window.stride;
      const bool is_deep = overlaps && depth.taps() > 1 && height.taps() > 1;
      const bool pays = is_deep || (!adds_rows && height.taps() >= tall_window);
      const index_t least_cells = adds_rows ? depth.taps() * height.taps() : width.taps();
      if (!dense_rows || !pays || to.sizes[1] * least_cells > max_tile) return stages::one_gather;
      return adds_rows ? stages::width_then_rows : stages::rows_then_width;
    }
    if (depth.is_identity() && height.is_identity()) return stages::width;
    // The width stage copies from and to any layout, but the other is slow without contiguous rows.
    const bool reads_rows = from.strides[4] == 1;
    if (reads_rows != (to.strides[4] == 1)) {
      return reads_rows ? stages::rows_then_width : stages::width_then_rows;
    }
    if (width.is_identity()) return stages::rows;
    return adds_rows ? stages::width_then_rows : stages::rows_then_width;
  }

  /// Several threads may have several L3 caches among them.
  memory_traffic choose_traffic(int workers) const {
    const index_t reads = p_.source.size();
    const index_t writes = p_.target.size();
    return {.prefetches = reads > std::max(writes, cached / 2),
            .streams = writes > cached / 2 && reads + writes > 3 * cached / (workers == 1 ? 2 : 1)};
  }

  bool has_two_stages() const {
    return stages_ == stages::rows_then_width || stages_ == stages::width_then_rows;
  }

  /// An upper bound on the box of sources that a tile reads.
  extents sources_of(extents tile) const {
    for (std::size_t a = 0; a < 3; ++a) tile[a + 2] = p_.maps[a].span(tile[a + 2]);
    return tile;
  }

  /// Halves the axes, outermost first, until a tile is a fair share and its block fits in L2.
  extents choose_tile(int workers) const {
    extents tile = p_.target.sizes;
    for (std::size_t a = 0; a < 3; ++a) {
      tile[a + 2] = even_piece(tile[a + 2], tables_[a].capacity());
    }
    const auto halve = [&](std::size_t axis, index_t least, const auto& is_too_large) {
      while (tile[axis] > least && is_too_large()) {
        tile[axis] = std::max(ceil_div(tile[axis], 2), least);
      }
    };
    if (!channel_lanes_) {
      halve(4, 1, [&] { return std::max(tile[4], sources_of(tile)[4]) > transposed_cells; });
    }
    const index_t share = std::max(p_.source.size(), p_.target.size()) / (4 * workers);
    const bool spreads = channel_lanes_ && stages_ == stages::width_then_rows;
    const index_t budget = std::clamp(share, grain / 2, spreads ? 8 * max_tile : max_tile);
    const index_t most_targets = budget / std::max<index_t>(p_.source.size() / p_.target.size(), 1);
    const auto is_over_budget = [&] {
      if (tile[0] * tile[1] * tile[2] * tile[3] * tile[4] > most_targets) return true;
      return has_two_stages() && middle_block(sources_of(tile), tile, nullptr).size() > max_tile;
    };
    // Contiguous channels are cut last, and not into less than the width stage's rows.
    const bool keeps_channels = p_.source.strides[1] == 1 || p_.target.strides[1] == 1;
    halve(0, 1, is_over_budget);
    if (!channel_lanes_) halve(1, keeps_channels ? transposed_rows : 1, is_over_budget);
    // Each widened row should serve many rows of targets, so depth and height shrink in turn.
    while (spreads && std::max(tile[2], tile[3]) > 8 && is_over_budget()) {
      index_t& longer = tile[tile[2] >= tile[3] ? 2 : 3];
      longer = ceil_div(longer, 2);
    }
    if (spreads) halve(4, 4, is_over_budget);
    for (const std::size_t axis : {2U, 3U, 4U}) halve(axis, 1, is_over_budget);
    if (stages_ == stages::one_gather) halve(1, 4 * transposed_rows, is_over_budget);
    return tile;
  }

  index_t tiles_along(std::size_t axis) const {
    return ceil_div(p_.target.sizes[axis], tile_[axis]);
  }
  index_t tiles() const {
    return tiles_along(0) * tiles_along(1) * tiles_along(2) * tiles_along(3) * tiles_along(4);
  }

  /// The dense block between the stages, from the sizes of a tile's sources and targets.
  volume<scalar> middle_block(const extents& from, const extents& to, scalar* data) const {
    const bool width_first = stages_ == stages::width_then_rows;
    volume<scalar> block{data, width_first ? from : to, {}};
    block.sizes[4] = width_first ? to[4] : from[4];
    using order = std::array<std::size_t, 5>;
    index_t stride = 1;
    for (const std::size_t axis : channel_lanes_ ? order{1, 4, 3, 2, 0} : order{4, 3, 2, 1, 0}) {
      block.strides[axis] = stride;
      stride *= block.sizes[axis];
    }
    return block;
  }

  void run_tile(index_t number, const scratch& memory, int worker) const {
    volume<const T> from = p_.source;
    volume<T> to = p_.target;
    tile_taps taps;
    // The width changes slowest, so that the table of a long one serves every plane.
    for (const std::size_t axis : {3U, 2U, 1U, 0U, 4U}) {
      const interval targets = piece(number % tiles_along(axis), tile_[axis], to.sizes[axis]);
      number /= tiles_along(axis);
      interval sources = targets;
      if (axis >= 2) {
        const auto& along = taps[axis - 2] = tables_[axis - 2].taps_of(targets, memory, worker);
        sources = {along.origin, along.sources[targets.size() - 1].end};
      }
      from = from.cut(axis, sources);
      to = to.cut(axis, targets);
    }

    if (stages_ == stages::one_gather) return gather<Arch>(from, to, taps, traffic_);
    if (stages_ == stages::rows) return map_rows(from, to, taps, traffic_);
    if (stages_ == stages::width) return map_width(from, to, taps[2], memory, worker);
    const volume<scalar> middle = middle_block(from.sizes, to.sizes, memory(middle_, worker));
    const volume<const scalar> filled = middle;
    if (stages_ == stages::width_then_rows) {
      map_width(from, middle, taps[2], memory, worker);
      map_rows(filled, to, taps, {.streams = traffic_.streams});
    } else {
      map_rows(from, middle, taps, {.prefetches = traffic_.prefetches});
      map_width(filled, to, taps[2], memory, worker);
    }
  }

  /// The axes N, W, C, D, H, which make a row the lanes of a gather. Contiguous channels are part
  /// of the row.
  template <class U>
  volume<U> row_as_lanes(volume<U> v) const {
    if (channel_lanes_) {
      v.sizes[4] *= std::exchange(v.sizes[1], 1);
      v.strides[4] = 1;
    }
    std::rotate(v.sizes.begin() + 1, v.sizes.begin() + 4, v.sizes.end());
    std::rotate(v.strides.begin() + 1, v.strides.begin() + 4, v.strides.end());
    return v;
  }

  template <class From, class To>
  void map_rows(const volume<const From>& from, const volume<To>& to, const tile_taps& taps,
                memory_traffic traffic) const {
    gather<Arch>(row_as_lanes(from), row_as_lanes(to), {{{}, taps[0], taps[1]}}, traffic);
  }

  template <class From, class To>
  [[gnu::noinline]] void map_width(const volume<const From>& from, const volume<To>& to,
                                   const axis_taps<scalar>& taps, const scratch& memory,
                                   int worker) const {
    if (channel_lanes_) return gather<Arch>(from, to, {{{}, {}, taps}});
    if (to.size() == 0) return;
    extents rows = to.sizes;
    rows[4] = 1;
    std::array<loop, 5> loops = copy_loops(rows, from.strides, to.strides);
    // Rows that lie side by side, as contiguous channels do, need no transpose on that side.
    for (loop& other : loops) {
      if (other.from == 1 && other.count > loops[0].count / 2) std::swap(loops[0], other);
    }
    const index_t outer = loops[1].count * loops[2].count * loops[3].count;
    for (index_t i = 0; i < outer; ++i) {
      const From* source = from.data;
      To* target = to.data;
      for (index_t rest = i; const loop& l : {loops[1], loops[2], loops[3]}) {
        source += rest % l.count * l.from;
        target += rest % l.count * l.to;
        rest /= l.count;
      }
      for (index_t first = 0; first < loops[0].count; first += transposed_rows) {
        const index_t count = std::min(transposed_rows, loops[0].count - first);
        const auto block = [&]<class U>(U* data, index_t row_step, index_t cells, index_t step) {
          return volume<U>{data, {1, count, 1, 1, cells}, {0, row_step, 0, 0, step}};
        };
        const auto in = block(memory(columns_in_, worker), 1, from.sizes[4], transposed_rows);
        const auto out = block(memory(columns_out_, worker), 1, to.sizes[4], transposed_rows);
        copy_block<Arch>(
            block(source + first * loops[0].from, loops[0].from, from.sizes[4], from.strides[4]),
            in);
        gather<Arch>(in, out, {{{}, {}, taps}});
        copy_block<Arch>(
            out, block(target + first * loops[0].to, loops[0].to, to.sizes[4], to.strides[4]));
      }
    }
  }

  resample_problem<T> p_;
  bool channel_lanes_;
  stages stages_;
  memory_traffic traffic_;
  spatial<tap_table<scalar>> tables_;
  extents tile_;
  slot<scalar> columns_in_;
  slot<scalar> columns_out_;
  slot<scalar> middle_;
};

}  // namespace gradkern::detail::resampling
