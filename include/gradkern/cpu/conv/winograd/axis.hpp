// Cuts one axis of a layer, whatever its stride and dilation, into problems of the plain form
// F(tile, taps), which has a stride and a dilation of 1.
//
// - A backward or transposed axis falls into *phases*, one for each residue of the stride.
// - A phase's taps fall into *parts*: one for each residue of a forward stride, and more if the
//   kernel is too long for `max_points`. With a tile of 1, each tap is a part. The products of a
//   phase's parts are added before one output transform.
// - With a dilation, the targets fall into interleaved *lattices*. A tile takes its targets from
//   one lattice, on which the kernel is not dilated.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "gradkern/cpu/conv/winograd/matrices.hpp"
#include "gradkern/ops/conv/phase.hpp"

namespace gradkern::detail {

/// Some taps of a phase, which one F(tile, taps) covers. The result of a phase is the sum of those
/// of its parts.
struct winograd_part {
  phase subphase;  // all targets of the phase, with only this part's taps
  index_t tile = 1;
  index_t lattices = 1;     // a tile takes every `lattices`th target, as dilation asks
  index_t first_point = 0;  // where its points start, among those of all parts of the axis

  index_t taps() const { return subphase.taps.count; }
  index_t points() const { return tile + taps() - 1; }

  /// The tiles in a *round*: one for each lattice, which together cover consecutive targets.
  index_t round() const { return lattices; }
  index_t tiles() const { return ceil_div(subphase.targets.count, tile * lattices) * lattices; }
  /// The targets of the tiles numbered `range`, which must start and end on a round.
  interval targets_of_tiles(interval range) const {
    return intersect({range.begin * tile, range.end * tile}, {0, subphase.targets.count});
  }
  /// The targets of a tile, as indices into the phase. The last round's may be few, or none.
  progression members(index_t index) const {
    if (lattices == 1)
      return {index * tile, 1, std::min(tile, subphase.targets.count - index * tile)};
    const index_t first = first_column(index);
    return {first, lattices,
            std::clamp<index_t>(ceil_div(subphase.targets.count - first, lattices), 0, tile)};
  }
  /// The targets of tile `index`, as cells of the tensor.
  progression targets(index_t index) const {
    const progression m = members(index);
    return {subphase.targets[m.first], subphase.targets.step * lattices, m.count};
  }
  /// The source cells that tile `index` reads. Some may lie in the padding.
  progression sources(index_t index) const {
    const progression m = members(index);
    return {subphase.source_at(m.first, 0), subphase.source_per_target * lattices,
            m.count > 0 ? m.count + subphase.taps.count - 1 : 0};
  }

  /// Selects which side of a tile to read: `sources` or `targets`.
  using tile_cells = progression (winograd_part::*)(index_t) const;

  /// How far a run of tiles reaches beyond its targets, in columns.
  index_t halo(tile_cells side) const {
    return side == &winograd_part::sources ? (taps() - 1) * lattices : 0;
  }
  /// The *columns* of the tiles `range`: the cells of all their lattices, in order. A tile's own
  /// lie `lattices` apart, from `first_column` on.
  progression columns(tile_cells side, interval range) const {
    const progression first = (this->*side)(range.begin);
    return {first.first, first.step / lattices, targets_of_tiles(range).size() + halo(side)};
  }
  index_t first_column(index_t index) const {
    return lattices == 1 ? index * tile : index / lattices * lattices * tile + index % lattices;
  }
};

using tile_cells = winograd_part::tile_cells;

/// One axis, cut for one size of tile.
class winograd_axis {
 public:
  static constexpr index_t max_phases = 4;
  static constexpr index_t max_parts = 8;
  static constexpr index_t max_lattices = 16;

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
    valid_ = phases_ <= max_phases && axis.stride <= max_phases && axis.dilation <= max_lattices;
    for (index_t i = 0; i < phases_ && valid_; ++i) {
      add_parts(phase_of(axis, way, {0, targets}, i), tile);
      ends_[static_cast<std::size_t>(i + 1)] = count_;
    }
  }

  /// False if the axis passes one of the limits above, or has a phase with no tap.
  bool valid() const { return valid_; }
  index_t phases() const { return phases_; }
  index_t points() const { return points_; }
  const totals& total() const { return total_; }
  std::span<const winograd_part> parts() const { return {parts_.data(), count_}; }
  /// The parts of one phase. None has more points than the first, so the first part's output
  /// transform serves the sum of all.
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
        even_piece(ceil_div(whole.taps.count, period), tile > 1 ? max_points + 1 - tile : 1);
    for (index_t residue = 0; residue < std::min(period, whole.taps.count); ++residue) {
      const phase plain = whole.with_taps({residue, whole.taps.count}, period);
      for (index_t i = 0; i * longest < plain.taps.count; ++i) {
        if (count_ == max_parts) {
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

  std::array<winograd_part, max_parts> parts_{};
  std::array<std::size_t, max_phases + 1> ends_{};
  std::size_t count_ = 0;
  index_t phases_ = 0;
  index_t points_ = 0;
  totals total_;
  bool valid_ = false;
};

}  // namespace gradkern::detail
