// A patch is the part of a tensor that a box of positions and a run of taps meet, copied to shared
// memory once, with its channels innermost. Each tap then reads it at an offset of its own, so
// neither an im2col matrix nor its traffic ever exists.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>

#include "gradkern/cuda/index.cuh"
#include "gradkern/ops/conv/phase.hpp"

namespace gradkern::detail::gpu {

/// One value for each of batch, depth, height and width.
template <class T>
using boxed = std::array<T, 4>;

inline constexpr int piece_bytes = 16;  // of one asynchronous copy

/// How far the next target and the next tap move along one axis of the source.
struct axis_steps {
  index_t per_target = 1;
  index_t per_tap = 1;

  // NOLINTNEXTLINE(modernize-use-nullptr): the 0 is the compiler's own
  auto operator<=>(const axis_steps&) const = default;
};

/// One axis of a patch. It holds every `step`th cell, since no others are met.
struct patch_axis {
  patch_axis() = default;
  patch_axis(const axis_steps& source, index_t targets, index_t taps)
      : per_target(targets > 1 ? source.per_target : 0), per_tap(taps > 1 ? source.per_tap : 0) {
    step = std::max<index_t>(std::gcd(per_target, per_tap), 1);
    per_target /= step;
    per_tap /= step;
    cells = capped_product(targets - 1, per_target) + capped_product(taps - 1, per_tap) + 1;
  }

  /// From the first cell to the last, in the tensor.
  index_t reach() const { return capped_product(cells - 1, step); }

  index_t per_target = 0, per_tap = 0;  // in cells of the patch
  index_t step = 1;
  index_t cells = 1;
};

/// Where a patch's cells lie in shared memory.
struct patch_layout {
  /// One access takes `span` bytes from each of several consecutive positions. The pitches put
  /// those in different banks, across the ends of rows too, wherever the stride allows it.
  patch_layout(const boxed<patch_axis>& given, const boxed<int>& box, int cell_bytes, int span)
      : axes(given), pieces(cell_bytes / piece_bytes) {
    constexpr index_t banks = 128;
    const auto padded = [](index_t least, const auto& suits) {
      for (index_t size = least; size < least + banks; size += piece_bytes) {
        if (suits(size)) return size;
      }
      return least | piece_bytes;
    };
    const index_t moves = std::max<index_t>(axes[3].per_target, 1);
    pitch[3] = padded(cell_bytes, [&](index_t size) { return size * moves % (2 * span) == span; });
    index_t inside = 1;  // positions
    for (std::size_t axis = 3; axis-- > 0;) {
      inside *= box[axis + 1];
      const index_t next = inside * moves * pitch[3] % banks;
      pitch[axis] = padded(axes[axis + 1].cells * pitch[axis + 1], [&](index_t size) {
        return box[axis] == 1 || next == 0 || size * axes[axis].per_target % banks == next;
      });
    }
  }

  index_t rows() const { return axes[0].cells * axes[1].cells * axes[2].cells; }
  index_t columns() const { return axes[3].cells * pieces; }
  index_t bytes() const { return axes[0].cells * pitch[0]; }

  boxed<patch_axis> axes;
  int pieces;  // in a cell
  boxed<index_t> pitch{};
};

/// A tensor with few channels would leave most of each step empty. So its taps along the width
/// count as further channels: channel `j * real + c` is channel `c`, `j` taps on.
struct channel_fold {
  /// `depth` channels are taken at a time.
  static channel_fold choose(index_t real, index_t taps, index_t per_tap, int depth) {
    const bool pays = real < depth && 5 * ceil_div(real * taps, depth) <= 3 * taps;
    return {real, pays ? taps : 1, per_tap};
  }

  index_t channels() const { return real * taps; }

  /// Whether a patch of `tensor` can be copied in whole pieces, if its data is aligned. Tilings go
  /// by this, so that neither a result's bits nor a workspace's size depend on an address.
  template <class T>
  bool reads_packets(volume<const T> tensor) const {
    tensor.data = nullptr;
    return taps == 1 && real % packet_size<T> == 0 && holds_packets(tensor, 1);
  }

  index_t real = 0;  // of one group
  index_t taps = 1;
  index_t per_tap = 1;
};

}  // namespace gradkern::detail::gpu
