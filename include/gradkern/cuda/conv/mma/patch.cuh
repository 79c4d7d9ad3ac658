// A patch is the part of a tensor that a box of positions and a run of taps meet. It is copied to
// shared memory once, with its channels innermost. Each tap then reads its matrix from the patch at
// an offset of its own, so no im2col matrix is ever formed. A *cell* is the channels of one
// position of the patch, and a *row* is the cells along its width.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>

#include "gradkern/cuda/conv/tilings.cuh"
#include "gradkern/cuda/index.cuh"
#include "gradkern/ops/conv/phase.hpp"

namespace gradkern::detail::gpu::mma {

inline constexpr int packet_bytes = 16;  // what one asynchronous copy moves

/// One axis of a patch. It holds every `spacing`th cell, since no others are met.
struct patch_axis {
  patch_axis() = default;
  patch_axis(const axis_strides& source, index_t targets, index_t taps)
      : per_target(targets > 1 ? source.per_target : 0), per_tap(taps > 1 ? source.per_tap : 0) {
    spacing = std::max<index_t>(std::gcd(per_target, per_tap), 1);
    per_target /= spacing;
    per_tap /= spacing;
    cells = capped_product(targets - 1, per_target) + capped_product(taps - 1, per_tap) + 1;
  }

  /// The distance in the tensor from the first cell to the last.
  index_t reach() const { return capped_product(cells - 1, spacing); }

  index_t per_target = 0, per_tap = 0;  // in cells of the patch
  index_t spacing = 1;
  index_t cells = 1;
};

/// Where a patch's cells lie in shared memory.
struct patch_layout {
  /// A warp's load takes `span` bytes from each of several consecutive positions. The pitches are
  /// padded to put those in different banks, across the ends of rows too, wherever the stride
  /// allows it.
  patch_layout(const ndhw<patch_axis>& given, const ndhw<int>& box, int cell_bytes, int span)
      : axes(given), packets(cell_bytes / packet_bytes) {
    constexpr index_t banks = 128;
    const auto padded = [](index_t least, const auto& suits) {
      for (index_t size = least; size < least + banks; size += packet_bytes) {
        if (suits(size)) return size;
      }
      return least | packet_bytes;
    };
    const index_t moves = std::max<index_t>(axes[3].per_target, 1);
    pitch[3] = padded(cell_bytes, [&](index_t size) { return size * moves % (2 * span) == span; });
    index_t inside = 1;  // the positions of the box along the inner axes
    for (std::size_t axis = 3; axis-- > 0;) {
      inside *= box[axis + 1];
      const index_t next = inside * moves * pitch[3] % banks;
      pitch[axis] = padded(axes[axis + 1].cells * pitch[axis + 1], [&](index_t size) {
        return box[axis] == 1 || next == 0 || size * axes[axis].per_target % banks == next;
      });
    }
  }

  index_t rows() const { return axes[0].cells * axes[1].cells * axes[2].cells; }
  index_t columns() const { return axes[3].cells * packets; }
  index_t bytes() const { return axes[0].cells * pitch[0]; }

  ndhw<patch_axis> axes;
  int packets;            // in one cell
  ndhw<index_t> pitch{};  // in bytes
};

}  // namespace gradkern::detail::gpu::mma
