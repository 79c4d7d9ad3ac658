// Cuts the positions of a tensor into boxes that fit in cache.
#pragma once

#include <algorithm>
#include <array>

#include "gradkern/core/callback.hpp"
#include "gradkern/core/window.hpp"
#include "gradkern/ops/conv/phase.hpp"

namespace gradkern::detail {

/// A range of the batch, and one of each spatial axis.
struct box {
  interval batch;
  spatial<interval> cells;

  index_t positions() const {
    return batch.size() * cells[0].size() * cells[1].size() * cells[2].size();
  }
};

/// The positions of `v` that lie in `b`, with all their channels.
template <class T>
[[gnu::noinline]] volume<T> cut(const volume<T>& v, const box& b) {
  return v.cut(0, b.batch).cut(2, b.cells[0]).cut(3, b.cells[1]).cut(4, b.cells[2]);
}

/// Some channels of a box, whose cells may lie a step apart.
struct region {
  region(interval samples, interval some_channels, const spatial<progression>& some_cells)
      : batch(samples), channels(some_channels), cells(some_cells) {}
  region(const box& b, interval some_channels) : batch(b.batch), channels(some_channels) {
    for (std::size_t i = 0; i < 3; ++i) cells[i] = {b.cells[i].begin, 1, b.cells[i].size()};
  }

  index_t positions_per_sample() const { return cells[0].count * cells[1].count * cells[2].count; }

  interval batch;
  interval channels;
  spatial<progression> cells;
};

template <class T>
[[gnu::noinline]] volume<T> cut(const volume<T>& v, const region& r) {
  volume<T> part = v.cut(0, r.batch).cut(1, r.channels);
  for (std::size_t i = 0; i < 3; ++i) part = cut(part, i + 2, r.cells[i]);
  return part;
}

/// Scratch memory as a channels-last volume of the size of `b`, with `pitch` between positions.
template <class S>
[[gnu::noinline]] volume<S> channels_last_volume(S* data, const box& b, index_t channels,
                                                 index_t pitch) {
  const index_t row = b.cells[2].size() * pitch;
  const index_t plane = b.cells[1].size() * row;
  return {data,
          {b.batch.size(), channels, b.cells[0].size(), b.cells[1].size(), b.cells[2].size()},
          {b.cells[0].size() * plane, 1, plane, row, pitch}};
}

/// The strides of a dense volume of these sizes.
[[gnu::noinline]] constexpr std::array<index_t, 5> dense_strides(
    const std::array<index_t, 5>& sizes, bool channels_last) {
  const index_t cell = channels_last ? sizes[1] : 1;
  const index_t positions = sizes[2] * sizes[3] * sizes[4];
  return {sizes[1] * positions, channels_last ? 1 : positions, sizes[3] * sizes[4] * cell,
          sizes[4] * cell, cell};
}

/// Equal boxes that cover the batch and the positions of a tensor, numbered with the width
/// innermost. Those at the far edges may be smaller.
class box_grid {
 public:
  box_grid() = default;

  /// Starts from one box, and halves it until `fits(box)` holds and there are at least `least`
  /// boxes, or until a box is a single position.
  template <class T>
  [[gnu::noinline]] box_grid(const volume<T>& v, index_t least, callback<bool(const box&)> fits)
      : sizes_{v.sizes[0], v.sizes[2], v.sizes[3], v.sizes[4]} {
    for (std::size_t axis = 0; axis < 4; ++axis) piece_[axis] = std::max<index_t>(sizes_[axis], 1);
    while (largest().positions() > 1 && (count() < least || !fits(largest()))) halve_box(false);
  }

  /// Halves boxes further until `threads` can share them evenly, when each makes `per_box` tasks.
  /// A box is cut across its cells before it is left with fewer than `samples`.
  [[gnu::noinline]] void share_among(index_t threads, index_t per_box, index_t samples = 1) {
    const auto all = static_cast<double>(sizes_[0] * sizes_[1] * sizes_[2] * sizes_[3]);
    while (largest().positions() > 1 && threads > 1) {
      const index_t tasks = count() * per_box;
      const double longest = static_cast<double>(ceil_div(tasks, threads)) *
                             static_cast<double>(largest().positions());
      const bool even =
          longest * static_cast<double>(threads) <= 1.1 * all * static_cast<double>(per_box);
      if (tasks >= 4 * threads || (tasks >= threads && even)) return;
      halve_box(ceil_div(piece_[0], 2) < samples && largest().positions() > piece_[0]);
    }
  }

  /// Halves boxes further until there are `least` of them, or each is one row.
  void cut_between_rows(index_t least) {
    while (count() < least && largest().positions() > piece_[3]) halve(outer_axis_to_halve());
  }

  [[gnu::noinline]] index_t count() const { return along(0) * along(1) * along(2) * along(3); }
  box largest() const {
    return {{0, piece_[0]}, {{{0, piece_[1]}, {0, piece_[2]}, {0, piece_[3]}}}};
  }

  [[gnu::noinline]] box operator[](index_t index) const {
    std::array<interval, 4> ranges;
    for (std::size_t axis = 4; axis-- > 0;) {
      ranges[axis] = piece(index % along(axis), piece_[axis], sizes_[axis]);
      index /= along(axis);
    }
    return {ranges[0], {ranges[1], ranges[2], ranges[3]}};
  }

 private:
  index_t along(std::size_t axis) const { return ceil_div(sizes_[axis], piece_[axis]); }

  // Cutting the batch adds no halo, so it goes first. After it, halve the longer of depth and
  // height, since a square cross-section has the least halo.
  std::size_t outer_axis_to_halve(bool spares_batch = false) const {
    if (piece_[0] > 1 && !spares_batch) return 0;
    return piece_[1] >= piece_[2] ? 1 : 2;
  }

  void halve_box(bool spares_batch) {
    const std::size_t outer = outer_axis_to_halve(spares_batch);
    // Rows are contiguous in memory, so the width is halved only when it is far the longest.
    halve(outer > 0 && (piece_[outer] == 1 || piece_[3] > 32 * piece_[outer]) ? 3 : outer);
  }

  void halve(std::size_t axis) {
    piece_[axis] = even_piece(sizes_[axis], ceil_div(piece_[axis], 2));
  }

  std::array<index_t, 4> sizes_{};
  std::array<index_t, 4> piece_{1, 1, 1, 1};
};

}  // namespace gradkern::detail
