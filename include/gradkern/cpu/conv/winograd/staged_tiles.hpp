// Holds the sums of a whole task, for an epilogue that must see them before they are rounded. It
// can run only after the fallback, which mends single targets all over the task.
#pragma once

#include "gradkern/cpu/conv/winograd/cube.hpp"
#include "gradkern/cpu/conv/winograd/tiling.hpp"

namespace gradkern::detail {

/// Channels-last, with the task's tiles side by side along the width.
template <class S>
class staged_tiles {
 public:
  /// With null `data`, the task writes straight to its targets.
  staged_tiles(S* data, const winograd_task& task, index_t channel_pitch)
      : task_(task),
        cells_(dense_cube(data,
                          {task.first.parts[0].tile, task.first.parts[1].tile,
                           task.tiles.size() * task.first.parts[2].tile},
                          channel_pitch)) {}

  explicit operator bool() const { return cells_.data != nullptr; }

  volume<S> of(const tile_strip& strip) const {
    const interval span = task_.first.parts[2].targets_of_tiles(strip.w);
    return in_row({strip.d, strip.h, strip.w.begin}, strip.ordinal, {span.begin, 1, span.size()});
  }
  volume<S> of(const tile_index& tile, index_t ordinal) const {
    return in_row(tile.at, ordinal, task_.first.parts[2].members(tile.at[2]));
  }

 private:
  /// Some `members` of the phase, in the row of the task's tile number `ordinal`.
  volume<S> in_row(const spatial<index_t>& tile, index_t ordinal, progression members) const {
    const auto& [deep, high, wide] = task_.first.parts;
    const auto [plane, row, cell] = cells_.strides;
    return {cells_.at(0, 0, (ordinal - tile[2]) * wide.tile + members.first),
            {1, task_.channels.size(), deep.members(tile[0]).count, high.members(tile[1]).count,
             members.count},
            {0, 1, plane, row, members.step * cell}};
  }

  const winograd_task& task_;
  cube<S> cells_;
};

}  // namespace gradkern::detail
