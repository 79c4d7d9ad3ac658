// Combines the three axes of a layer into subkernels, numbers their tiles, and walks them in
// strips.
#pragma once

#include <algorithm>
#include <span>

#include "gradkern/cpu/blocks/box.hpp"
#include "gradkern/cpu/conv/winograd/axis.hpp"
#include "gradkern/ops/conv/phase.hpp"

namespace gradkern::detail {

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

/// The most points in one tile of any subkernel.
inline index_t max_tile_points(const winograd_axes& axes) {
  return product(per_axis_of(axes, [](const auto& a) { return a.most(&winograd_part::points); }));
}

/// The most *rows* in one tile of any subkernel. A row is the points that differ only along the
/// width.
inline index_t max_tile_rows(const winograd_axes& axes) {
  return axes[0].most(&winograd_part::points) * axes[1].most(&winograd_part::points);
}

/// The most taps in any subkernel.
inline index_t max_subkernel_taps(const winograd_axes& axes) {
  return product(per_axis_of(axes, [](const auto& a) { return a.most(&winograd_part::taps); }));
}

/// The targets of a whole tile.
inline index_t tile_targets(const winograd_axes& axes) {
  return product(per_axis_of(axes, [](const auto& a) { return a.parts()[0].tile; }));
}

/// The most tiles in one sample of any phase.
inline index_t max_tiles(const winograd_axes& axes) {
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
  index_t ordinal;  // the place of the strip's first tile within its block of tiles
};

/// One part from each axis: a box of the kernel's taps that is a plain three-dimensional Winograd
/// problem. A 3x3x3 layer with a stride of 1 has a single one if every axis has a tile of 2 or
/// more. Tiles are numbered in the order batch, depth, height, width.
struct subkernel {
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

  index_t rows() const { return parts[0].points() * parts[1].points(); }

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
  /// The targets of a strip, as cells of the tensor.
  spatial<progression> targets(const tile_strip& strip) const {
    return {parts[0].targets(strip.d), parts[1].targets(strip.h),
            parts[2].subphase.targets.part(parts[2].targets_of_tiles(strip.w))};
  }
  /// The cells of a tile that a box of its targets reads.
  spatial<interval> sources_of(spatial<interval> targets) const {
    for (std::size_t i = 0; i < 3; ++i) targets[i].end += parts[i].taps() - 1;
    return targets;
  }

  /// Cuts the tiles numbered `block` into strips of at most `most`. `block` must start and end on a
  /// round of the width, and then so does each strip.
  [[gnu::noinline]] void for_each_strip(interval block, callback<void(const tile_strip&)> visit,
                                        index_t most = max_extent) const {
    const auto [depth, height, width] = tiles();
    for (index_t index = block.begin; index < block.end;) {
      const index_t row = index / width;
      const index_t w = index % width;
      const index_t count =
          even_piece(std::min(width - w, block.end - index), most, parts[2].lattices);
      visit(tile_strip{row / height / depth,
                       row / height % depth,
                       row % height,
                       {w, w + count},
                       index - block.begin});
      index += count;
    }
  }
};

/// One task of the data pass: a block of one phase's tiles, and a block of their target channels.
/// `first` is the phase's first subkernel, which gives the targets and the output transform.
struct winograd_task {
  spatial<std::span<const winograd_part>> parts;  // of its phase
  subkernel first;
  interval tiles;
  index_t group;
  interval channels;
};

/// Calls `visit(subkernel)` for each combination of parts, starting with the first part of each
/// axis.
[[gnu::noinline]] inline void for_each_subkernel(
    const spatial<std::span<const winograd_part>>& parts, callback<void(const subkernel&)> visit) {
  for (const winograd_part& d : parts[0]) {
    for (const winograd_part& h : parts[1]) {
      for (const winograd_part& w : parts[2]) visit(subkernel{{d, h, w}});
    }
  }
}

/// The most columns that the strips of a block of `tiles` have, on one side of any subkernel.
[[gnu::noinline]] inline index_t max_columns(const winograd_axis& width, tile_cells side,
                                             index_t tiles) {
  index_t most = 0;
  for (const winograd_part& part : width.parts()) {
    const index_t across = std::max<index_t>(part.tiles(), 1);
    const index_t strips =
        tiles % across == 0 ? tiles / across : ceil_div(tiles - part.round(), across) + 1;
    most = std::max(most, tiles * part.tile + strips * part.halo(side));
  }
  return most;
}

}  // namespace gradkern::detail
