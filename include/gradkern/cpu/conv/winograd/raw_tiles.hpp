// Copies tiles without transforming them, for the fallbacks of both passes.
#pragma once

#include <algorithm>
#include <span>

#include "gradkern/cpu/blocks/prologue.hpp"
#include "gradkern/cpu/blocks/scan.hpp"
#include "gradkern/cpu/conv/winograd/cube.hpp"
#include "gradkern/cpu/conv/winograd/tiling.hpp"
#include "gradkern/cpu/scratch.hpp"

namespace gradkern::detail {

inline constexpr index_t max_raw_tiles = 32;

/// The tiles that are copied at a time. With a block of channels each, they fit the L2 cache.
inline index_t raw_batch_tiles(const winograd_axes& axes) {
  constexpr index_t cells = index_t{4} * max_points * max_points * max_points;
  return std::min(max_raw_tiles, cells / max_tile_points(axes));
}

/// The least interval that holds both, either of which may be empty.
constexpr interval hull(interval a, interval b) {
  if (a.empty() || b.empty()) return a.empty() ? b : a;
  return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

/// One tile of a batch to copy.
struct raw_tile {
  tile_index index;
  spatial<interval> wanted;  // of its cells
  index_t offset = 0;        // of its first cell in the copy
};

/// A batch of tiles as one channels-last volume, in which they lie side by side along the width.
/// Neighbours share their common cells, and move in one copy with long rows.
template <class T, class Arch>
class raw_tiles {
  using S = accumulator_t<T>;
  static constexpr index_t lanes = simd<S, Arch>::lanes;

 public:
  /// For `tiles` tiles of `channels` channels of a tensor that lies like `v`.
  raw_tiles(const volume<const T>& v, const winograd_axes& axes, tile_cells cells, index_t tiles,
            index_t channels)
      : cells_(cells),
        step_((axes[2].parts()[0].*cells)(0).step),
        // In a contiguous row, copying the cells between a tile's own is faster than skipping them.
        column_step_(v.strides[4] == 1 && step_ <= 4 ? step_ : 1),
        // A product's rows step through cells, and a power of two would crowd a few cache sets.
        cell_pitch_((ceil_div(channels, lanes) | 1) * lanes) {
    const spatial<index_t> sizes = per_axis_of(axes, [&](const winograd_axis& axis) {
      return cells == &winograd_part::sources ? axis.most(&winograd_part::points)
                                              : axis.parts()[0].tile;
    });
    tile_columns_ = sizes[2] * column_step_;
    row_pitch_ = spread_pitch<S>(tiles * tile_columns_ * cell_pitch_);
    plane_pitch_ = sizes[1] * row_pitch_;
    size_ = sizes[0] * plane_pitch_;
  }

  index_t size() const { return size_; }
  /// The cells of a tile that starts at `first`.
  template <class U>
  cube<U> cells_at(U* first) const {
    return {first, {plane_pitch_, row_pitch_, column_step_ * cell_pitch_}};
  }

  /// Copies the wanted cells of `tiles`, which are in order, to the places from `ordinal` on, and
  /// sets their offsets. Padding, and the lanes after the last channel, become zero.
  [[gnu::noinline]] void copy(const source_volume<T>& v, const subkernel& sub,
                              std::span<raw_tile> tiles, index_t ordinal, S* to) const {
    const index_t unit = step_ / column_step_;  // the tensor's cells from one column to the next
    index_t column = ordinal * tile_columns_;
    for (auto tile = tiles.begin(); tile != tiles.end();) {
      const tile_index& leader = tile->index;
      const index_t origin = (sub.parts[2].*cells_)(leader.at[2]).first;
      spatial<interval> wanted{};  // along the width, in columns
      for (; tile != tiles.end() && tile->index.is_in_row_of(leader); ++tile) {
        const index_t distance = (sub.parts[2].*cells_)(tile->index.at[2]).first - origin;
        const index_t start = distance / unit;
        if (distance < 0 || distance % unit != 0 || start >= wanted[2].end + column_step_) break;
        const interval own = tile->wanted[2];
        wanted = {hull(wanted[0], tile->wanted[0]), hull(wanted[1], tile->wanted[1]),
                  hull(wanted[2], {start + own.begin * column_step_,
                                   start + (own.end - 1) * column_step_ + 1})};
        tile->offset = (column + start) * cell_pitch_;
      }
      copy_box(v.samples({leader.n, leader.n + 1}),
               {(sub.parts[0].*cells_)(leader.at[0]), (sub.parts[1].*cells_)(leader.at[1]),
                progression{origin, unit, wanted[2].end}},
               wanted, to + column * cell_pitch_);
      column += wanted[2].end;
    }
  }

 private:
  void copy_box(source_volume<T> from, const spatial<progression>& cells,
                const spatial<interval>& wanted, S* to) const {
    const cube<S> box{to, {plane_pitch_, row_pitch_, cell_pitch_}};
    volume<S> inside{to, {1, from.raw.sizes[1]}, {0, 1, plane_pitch_, row_pitch_, cell_pitch_}};
    spatial<interval> present{};
    for (std::size_t i = 0; i < 3; ++i) {
      const auto [first, step, count] = cells[i];
      present[i] = intersect(wanted[i], steps_inside(first, step, count, from.raw.sizes[i + 2]));
      from.raw = cut(from.raw, i + 2, cells[i].part(present[i]));
      inside = inside.cut(i + 2, present[i]);
    }
    if (from.raw.sizes[1] % lanes != 0 || present[2].empty()) present = {};
    for (index_t d = wanted[0].begin; d < wanted[0].end && present != wanted; ++d) {
      for (index_t h = wanted[1].begin; h < wanted[1].end; ++h) {
        const interval kept = present[0].contains(d) && present[1].contains(h)
                                  ? present[2]
                                  : interval{wanted[2].end, wanted[2].end};
        std::fill(box.at(d, h, wanted[2].begin), box.at(d, h, kept.begin), S{});
        std::fill(box.at(d, h, kept.end), box.at(d, h, wanted[2].end), S{});
      }
    }
    from.template copy_to<Arch>(inside);
  }

  tile_cells cells_;
  index_t step_;         // the tensor's cells between those of a tile, along the width
  index_t column_step_;  // the columns between them in the copy
  index_t cell_pitch_;
  index_t tile_columns_;
  index_t row_pitch_;
  index_t plane_pitch_;
  index_t size_;
};

}  // namespace gradkern::detail
