// The search for a tiling: the runs of taps and the boxes of positions that both passes try.
#pragma once

#include <algorithm>
#include <bit>
#include <limits>

#include "gradkern/cuda/conv/mma/outline.cuh"
#include "gradkern/cuda/conv/mma/patch_reader.cuh"

namespace gradkern::detail::gpu::mma {

/// Visits ever larger runs of at most `most` taps. A run grows along the width first, and along the
/// next axis only once it spans the kernel.
template <class Visit>
void for_each_run(const layer_outline& o, int most, const Visit& visit) {
  ndhw<int> run{1, 1, 1, 1};
  visit(run);
  for (std::size_t axis = 3; axis > 0; --axis) {
    const int capacity = most / volume_of(run);
    for (const int limit : {2, 4, 8, 16, 64}) {
      const auto taps = static_cast<int>(even_piece(o.taps[axis], std::min(limit, capacity)));
      if (taps <= run[axis]) continue;
      run[axis] = taps;
      visit(run);
    }
    if (run[axis] < o.taps[axis]) return;
  }
}

/// The box of at most `positions` that covers the targets with the least work, or an empty one if
/// no patch is small enough. Products take `depth` positions at a time. Copying a cell of the patch
/// costs about as much as two taps of a position.
inline ndhw<int> best_box(const layer_outline& o, int positions, const ndhw<int>& run, int depth) {
  ndhw<int> best{};
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](const ndhw<int>& box) {
    double cells = 1;
    const ndhw<patch_axis> axes = o.patch_axes(box, run);
    for (std::size_t i = 0; i < 4; ++i) {
      if (axes[i].reach() > max_reach(i)) return;
      cells *= static_cast<double>(axes[i].cells);
    }
    if (cells > 16 * positions) return;
    // Short rows waste sectors of a channels-first tensor, and cause bank conflicts.
    const double rows = static_cast<double>(volume_of(box)) / box[3] *
                        ((o.source_in_packets ? 1 : 16) + (o.target_in_packets ? 1 : 16));
    const auto products = static_cast<double>(round_up(volume_of(box), depth) * volume_of(run));
    const double cost =
        static_cast<double>(cover(o.targets, box)) * (products + 2 * cells + rows + positions);
    if (cost < least) best = box;
    least = std::min(least, cost);
  };
  ndhw<int> box{};
  // From the width outwards, each axis tries the longest extent that fits, and then one for each
  // smaller power of two. The batch takes what is left.
  const auto extend = [&](const auto& self, std::size_t axis, int capacity) -> void {
    const auto fitted = [&](int limit) {
      return static_cast<int>(even_piece(o.targets[axis], limit));
    };
    for (int limit = capacity; limit > 0;
         limit = axis == 0
                     ? 0
                     : static_cast<int>(std::bit_floor(static_cast<unsigned>(box[axis] - 1)))) {
      box[axis] = fitted(limit);
      axis == 0 ? consider(box) : self(self, axis - 1, capacity / box[axis]);
    }
  };
  extend(extend, 3, positions);
  return best;
}

}  // namespace gradkern::detail::gpu::mma
