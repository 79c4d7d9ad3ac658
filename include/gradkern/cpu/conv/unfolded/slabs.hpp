// Cuts the positions and the terms of an unfolded matrix into runs of consecutive rows or columns.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>

#include "gradkern/cpu/blocks/box.hpp"

namespace gradkern::detail {

/// Cuts part of a row-major array of four axes into *slabs*: boxes whose cells are consecutive.
/// They are numbered in row-major order too.
class slab_grid {
 public:
  using ranges = std::array<interval, 4>;

  slab_grid() = default;

  /// A slab has at most `limit` cells, and if it can, a multiple of `lanes`. It is one cell thick
  /// along the first `thin_axes` axes.
  [[gnu::noinline]] slab_grid(const ranges& whole, index_t limit, index_t lanes,
                              std::size_t thin_axes = 0)
      : whole_(whole) {
    index_t inner = 1;
    for (std::size_t axis = 4; axis-- > thin_axes;) {
      const index_t size = std::max<index_t>(whole[axis].size(), 1);
      if (size > limit / inner) {
        const index_t unit = lanes / std::gcd(inner, lanes);
        piece_[axis] = even_piece(size, limit / inner, unit <= limit / inner ? unit : 1);
        break;
      }
      piece_[axis] = size;
      inner *= size;
    }
    for (std::size_t axis = 0; axis < 4; ++axis)
      counts_[axis] = ceil_div(whole[axis].size(), piece_[axis]);
  }

  index_t count() const { return counts_[0] * counts_[1] * counts_[2] * counts_[3]; }
  /// The cells of the first slab, which is the largest.
  index_t most_cells() const { return piece_[0] * piece_[1] * piece_[2] * piece_[3]; }

  [[gnu::noinline]] ranges operator[](index_t index) const {
    ranges slab = whole_;
    for (std::size_t axis = 4; axis-- > 0;) {
      if (counts_[axis] <= 1) continue;
      slab[axis].begin += index % counts_[axis] * piece_[axis];
      slab[axis].end = std::min(slab[axis].end, slab[axis].begin + piece_[axis]);
      index /= counts_[axis];
    }
    return slab;
  }

 private:
  ranges whole_{};
  std::array<index_t, 4> piece_{1, 1, 1, 1};
  std::array<index_t, 4> counts_{};
};

/// The slabs of a box of positions.
class position_grid : public slab_grid {
 public:
  position_grid() = default;
  position_grid(const box& b, index_t limit, index_t lanes)
      : slab_grid({b.batch, b.cells[0], b.cells[1], b.cells[2]}, limit, lanes) {}

  [[gnu::noinline]] box at(index_t index) const {
    const ranges slab = (*this)[index];
    return {slab[0], {slab[1], slab[2], slab[3]}};
  }
};

/// A *term* is a pair of a channel of x and a tap. These are some that lie together in a filter.
struct term_block {
  interval channels;
  spatial<interval> taps;

  index_t size() const {
    return channels.size() * taps[0].size() * taps[1].size() * taps[2].size();
  }
};

/// How a filter's terms are numbered: row-major, with the channel first or last.
struct term_order {
  term_block all;
  bool channels_innermost = false;

  /// The steps by channel and by each axis of taps, among the terms of `block` alone.
  std::array<index_t, 4> steps(const term_block& block) const {
    const index_t w = channels_innermost ? block.channels.size() : 1;
    const index_t h = w * block.taps[2].size();
    const index_t d = h * block.taps[1].size();
    return {channels_innermost ? 1 : d * block.taps[0].size(), d, h, w};
  }

  [[gnu::noinline]] interval numbers(const term_block& block) const {
    const auto [c, d, h, w] = steps(all);
    const index_t first = block.channels.begin * c + block.taps[0].begin * d +
                          block.taps[1].begin * h + block.taps[2].begin * w;
    return {first, first + block.size()};
  }

  slab_grid::ranges to_axes(const term_block& block) const {
    const auto& [d, h, w] = block.taps;
    if (channels_innermost) return {d, h, w, block.channels};
    return {block.channels, d, h, w};
  }

  term_block from_axes(const slab_grid::ranges& axes) const {
    if (channels_innermost) return {axes[3], {axes[0], axes[1], axes[2]}};
    return {axes[0], {axes[1], axes[2], axes[3]}};
  }
};

/// The slabs of some of a filter's terms.
class term_grid : public slab_grid {
 public:
  term_grid() = default;
  [[gnu::noinline]] term_grid(const term_order& order, const term_block& some, index_t limit,
                              index_t lanes)
      : slab_grid(order.to_axes(some), limit, lanes, innermost_cut(order, some)), order_(order) {}

  [[gnu::noinline]] term_block at(index_t index) const { return order_.from_axes((*this)[index]); }

 private:
  /// Terms are not consecutive across the ends of an axis that `some` has only a part of.
  static std::size_t innermost_cut(const term_order& order, const term_block& some) {
    const ranges all = order.to_axes(order.all);
    const ranges part = order.to_axes(some);
    std::size_t axis = 3;
    while (axis > 0 && all[axis] == part[axis]) --axis;
    return axis;
  }

  term_order order_;
};

}  // namespace gradkern::detail
