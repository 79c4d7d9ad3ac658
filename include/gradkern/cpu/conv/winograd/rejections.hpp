// Records which targets of a block of tiles the guard has rejected, as one bit for each target.
#pragma once

#include <bit>
#include <cstdint>

#include "gradkern/core/window.hpp"
#include "gradkern/cpu/conv/winograd/matrices.hpp"
#include "gradkern/cpu/unroll.hpp"

namespace gradkern::detail {

/// A set of the targets of one tile, with the bits that `target_bit` gives.
using target_set = std::uint64_t;
static_assert(max_tile == 4, "a tile's targets must fill the 64 bits of a target_set");

inline constexpr target_set every_target = ~target_set{0};

constexpr target_set target_bit(index_t d, index_t h, index_t w) {
  return target_set{1} << ((d * max_tile + h) * max_tile + w);
}

/// The targets whose index along `axis` lies in `range`, which may reach beyond the tile.
constexpr target_set targets_between(std::size_t axis, interval range) {
  constexpr target_set below[3][max_tile + 1] = {
      {0, 0xffff, 0xffffffff, 0xffffffffffff, every_target},
      {0, 0x000f000f000f000f, 0x00ff00ff00ff00ff, 0x0fff0fff0fff0fff, every_target},
      {0, 0x1111111111111111, 0x3333333333333333, 0x7777777777777777, every_target}};
  const interval inside = intersect(range, {0, max_tile});
  return inside.empty() ? 0 : below[axis][inside.end] & ~below[axis][inside.begin];
}

/// Calls `visit(d, h, w)` for each member.
template <class Visit>
GRADKERN_INLINE inline void for_each_target(target_set targets, const Visit& visit) {
  for (; targets != 0; targets &= targets - 1) {
    const index_t bit = std::countr_zero(targets);
    visit(bit / max_tile / max_tile, bit / max_tile % max_tile, bit % max_tile);
  }
}

/// The rejected targets, indexed by [tile of the block][vector of target channels]. A set may
/// include targets beyond the tensor's edge.
struct rejection_table {
  target_set* data;
  index_t vectors;

  target_set* of(index_t ordinal) const { return data + ordinal * vectors; }

  /// Whether every target of a tile is rejected in `count` vectors from `first` on.
  bool all_rejected(index_t ordinal, index_t first, index_t count) const {
    for (index_t v = first; v < first + count; ++v) {
      if (of(ordinal)[v] != every_target) return false;
    }
    return true;
  }
};

/// What the guard reads and writes for one task.
template <class S>
struct guard_tables {
  S* source_peaks;        // one for each tile, over all channels
  const S* weight_peaks;  // one for each target channel
  const S* panels;        // the direct weights, from the task's first channel on
  rejection_table rejected;
};

}  // namespace gradkern::detail
