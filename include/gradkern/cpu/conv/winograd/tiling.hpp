// Cuts each axis of a layer, whatever its stride and dilation, into Winograd's plain problems.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "gradkern/cpu/blocks/box.hpp"
#include "gradkern/cpu/conv/winograd/matrices.hpp"
#include "gradkern/ops/conv/phase.hpp"

namespace gradkern::detail {

/// Some taps of a phase, which one F(tile, taps) covers. A phase is the sum of its parts.
struct winograd_part {
  phase cells;
  index_t tile = 1;
  index_t lattices = 1;     // a tile takes every `lattices`th target, as dilation asks
  index_t first_point = 0;  // among those of all parts of the axis

  index_t taps() const { return cells.taps.count; }
  index_t points() const { return tile + taps() - 1; }

  /// Tiles come in rounds: one for each lattice, which together cover consecutive targets.
  index_t round() const { return lattices; }
  index_t tiles() const { return ceil_div(cells.targets.count, tile * lattices) * lattices; }
  interval targets_of_rounds(interval range) const {
    return intersect({range.begin * tile, range.end * tile}, {0, cells.targets.count});
  }
  /// The targets of a tile, as indices into the phase. The last round's may be few, or none.
  progression members(index_t index) const {
    if (lattices == 1) return {index * tile, 1, std::min(tile, cells.targets.count - index * tile)};
    const index_t first = index / lattices * lattices * tile + index % lattices;
    return {first, lattices,
            std::clamp<index_t>(ceil_div(cells.targets.count - first, lattices), 0, tile)};
  }
  progression targets(index_t index) const {
    const progression m = members(index);
    return {cells.targets[m.first], cells.targets.step * lattices, m.count};
  }
  progression sources(index_t index) const {
    const progression m = members(index);
    return {cells.source_at(m.first, 0), cells.source_per_target * lattices,
            m.count > 0 ? m.count + cells.taps.count - 1 : 0};
  }
};

/// `winograd_part::sources` or `winograd_part::targets`.
using tile_cells = progression (winograd_part::*)(index_t) const;

/// One axis, cut for one size of tile.
class winograd_axis {
 public:
  static constexpr index_t most_phases = 4;
  static constexpr index_t most_parts = 8;
  static constexpr index_t most_lattices = 16;

  /// Sums over the parts of the axis.
  struct totals {
    index_t tiles = 0;
    index_t points_read = 0;
    index_t points_written = 0;  // a phase's parts are added before they are written
  };

  winograd_axis() = default;

  [[gnu::noinline]] winograd_axis(const window_axis& axis, direction way, index_t targets,
                                  index_t tile)
      : phases_(phase_count(axis, way, targets)) {
    valid_ = phases_ <= most_phases && axis.stride <= most_phases && axis.dilation <= most_lattices;
    for (index_t i = 0; i < phases_ && valid_; ++i) {
      add_parts(phase_of(axis, way, {0, targets}, i), tile);
      ends_[static_cast<std::size_t>(i + 1)] = count_;
    }
  }

  /// False if the axis has too many pieces, or a phase with no tap.
  bool valid() const { return valid_; }
  index_t phases() const { return phases_; }
  index_t points() const { return points_; }
  const totals& total() const { return total_; }
  std::span<const winograd_part> parts() const { return {parts_.data(), count_}; }
  /// No part of a phase has more points than its first.
  std::span<const winograd_part> parts(index_t phase_index) const {
    const auto i = static_cast<std::size_t>(phase_index);
    return parts().subspan(ends_[i], ends_[i + 1] - ends_[i]);
  }

  /// The most that `measure` gives for any part.
  [[gnu::noinline]] index_t most(index_t (winograd_part::*measure)() const) const {
    index_t result = 0;
    for (const winograd_part& part : parts()) result = std::max(result, (part.*measure)());
    return result;
  }

 private:
  void add_parts(const phase& whole, index_t tile) {
    valid_ = whole.taps.count > 0;
    const index_t period = whole.tap_period();
    const index_t lattices = tile > 1 ? whole.target_period() : 1;
    const index_t longest =
        even_piece(ceil_div(whole.taps.count, period), tile > 1 ? most_points + 1 - tile : 1);
    for (index_t residue = 0; residue < std::min(period, whole.taps.count); ++residue) {
      const phase plain = whole.with_taps({residue, whole.taps.count}, period);
      for (index_t i = 0; i * longest < plain.taps.count; ++i) {
        if (count_ == most_parts) {
          valid_ = false;
          return;
        }
        parts_[count_] = {plain.with_taps(piece(i, longest, plain.taps.count)), tile, lattices,
                          points_};
        const winograd_part& part = parts_[count_++];
        points_ += part.points();
        total_.tiles += part.tiles();
        total_.points_read += part.tiles() * part.points();
        if (residue == 0 && i == 0) total_.points_written += part.tiles() * part.points();
      }
    }
  }

  std::array<winograd_part, most_parts> parts_{};
  std::array<std::size_t, most_phases + 1> ends_{};
  std::size_t count_ = 0;
  index_t phases_ = 0;
  index_t points_ = 0;
  totals total_;
  bool valid_ = false;
};

using winograd_axes = spatial<winograd_axis>;

inline winograd_axes cut_axes(const window& win, direction way, const spatial<index_t>& targets,
                              const spatial<index_t>& tile) {
  return {winograd_axis(win.axes[0], way, targets[0], tile[0]),
          winograd_axis(win.axes[1], way, targets[1], tile[1]),
          winograd_axis(win.axes[2], way, targets[2], tile[2])};
}

/// Applies `measure` to each of three things.
template <class T, class Measure>
spatial<index_t> per_axis_of(const spatial<T>& three, const Measure& measure) {
  return {measure(three[0]), measure(three[1]), measure(three[2])};
}

/// The most points in one tile of any piece.
inline index_t most_tile_points(const winograd_axes& axes) {
  return product(per_axis_of(axes, [](const auto& a) { return a.most(&winograd_part::points); }));
}

/// The most taps in any piece.
inline index_t most_piece_taps(const winograd_axes& axes) {
  return product(per_axis_of(axes, [](const auto& a) { return a.most(&winograd_part::taps); }));
}

/// The targets of a whole tile.
inline index_t tile_targets(const winograd_axes& axes) {
  return product(per_axis_of(axes, [](const auto& a) { return a.parts()[0].tile; }));
}

/// The most tiles in one sample of any phase.
inline index_t most_tiles(const winograd_axes& axes) {
  return product(per_axis_of(axes, [](const auto& a) { return a.most(&winograd_part::tiles); }));
}

/// Whether the axes can be run, and some axis has a tile of more than one target.
inline bool is_tiled(const winograd_axes& axes) {
  return axes[0].valid() && axes[1].valid() && axes[2].valid() && tile_targets(axes) > 1;
}

/// A tile's sample, and its place along each axis.
struct tile_index {
  index_t n;
  spatial<index_t> at;

  bool is_in_row_of(const tile_index& other) const {
    return n == other.n && at[0] == other.at[0] && at[1] == other.at[1];
  }
};

/// Tiles that lie side by side along the width.
struct tile_strip {
  index_t n, d, h;
  interval w;
  index_t slot;  // of the first, in its block
};

/// One part from each axis. Its tiles are numbered in the order batch, depth, height, width.
struct winograd_piece {
  static constexpr index_t longest_strip = 12;

  spatial<winograd_part> parts;

  spatial<index_t> tile() const {
    return per_axis_of(parts, [](const auto& p) { return p.tile; });
  }
  spatial<index_t> taps() const {
    return per_axis_of(parts, [](const auto& p) { return p.taps(); });
  }
  spatial<index_t> points() const {
    return per_axis_of(parts, [](const auto& p) { return p.points(); });
  }
  spatial<index_t> tiles() const {
    return per_axis_of(parts, [](const auto& p) { return p.tiles(); });
  }

  [[gnu::noinline]] tile_index tile_at(index_t number) const {
    const auto [depth, height, width] = tiles();
    const index_t row = number / width;
    return {row / height / depth, {row / height % depth, row % height, number % width}};
  }

  /// How many of a tile's targets exist.
  spatial<index_t> target_counts(const tile_index& tile) const {
    return {parts[0].members(tile.at[0]).count, parts[1].members(tile.at[1]).count,
            parts[2].members(tile.at[2]).count};
  }
  /// The cells of a tile that a box of its targets reads.
  spatial<interval> sources_of(spatial<interval> targets) const {
    for (std::size_t i = 0; i < 3; ++i) targets[i].end += parts[i].taps() - 1;
    return targets;
  }

  /// `block` starts and ends on a round of the width, and so does each strip.
  [[gnu::noinline]] void for_each_strip(interval block,
                                        callback<void(const tile_strip&)> visit) const {
    const auto [depth, height, width] = tiles();
    for (index_t index = block.begin; index < block.end;) {
      const index_t row = index / width;
      const index_t w = index % width;
      const index_t count =
          even_piece(std::min(width - w, block.end - index), longest_strip, parts[2].lattices);
      visit(tile_strip{row / height / depth,
                       row / height % depth,
                       row % height,
                       {w, w + count},
                       index - block.begin});
      index += count;
    }
  }
};

/// One task of a gather: a block of one phase's tiles, and a block of their channels.
struct winograd_task {
  spatial<std::span<const winograd_part>> parts;  // of its phase
  winograd_piece first;
  interval tiles;
  index_t group;
  interval channels;
};

/// Calls `visit(piece)` for each combination of parts, the first parts first.
[[gnu::noinline]] inline void for_each_piece(const spatial<std::span<const winograd_part>>& parts,
                                             callback<void(const winograd_piece&)> visit) {
  for (const winograd_part& d : parts[0]) {
    for (const winograd_part& h : parts[1]) {
      for (const winograd_part& w : parts[2]) visit(winograd_piece{{d, h, w}});
    }
  }
}

/// The most cells along the width that one strip reads or writes.
[[gnu::noinline]] inline index_t widest_strip(const winograd_axis& width) {
  index_t widest = 0;
  for (const winograd_part& part : width.parts()) {
    const index_t rounds =
        std::min(part.tiles(), std::max(winograd_piece::longest_strip, part.lattices)) /
        part.lattices;
    widest = std::max(widest, (rounds * part.tile + most_points) * part.sources(0).step);
  }
  return widest;
}

}  // namespace gradkern::detail
