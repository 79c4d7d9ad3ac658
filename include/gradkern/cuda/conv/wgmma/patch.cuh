// A *patch* is the box of cells that one TMA load brings: those that a box of positions meets under
// some of the taps. The padding arrives as the zeros outside the tensor.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "gradkern/cuda/conv/tilings.cuh"
#include "gradkern/cuda/conv/wgmma/descriptor.cuh"

namespace gradkern::detail::gpu::wgmma {

inline constexpr int max_box_reach = 256;  // of a TMA load along an axis, skipped cells included
inline constexpr int max_box_stride = 8;

/// The axes of a patch from the innermost outwards, as indices into an `ndhw`.
using axis_order = std::array<std::size_t, 4>;

/// The usual order, and then those that bring other axes to the front: a short width may fill
/// fragments worse than the batch does. Axes of one position come last.
inline std::vector<axis_order> axis_orders(const ndhw<index_t>& extent) {
  axis_order usual{3, 2, 1, 0};
  const auto count = std::ranges::count_if(extent, [](index_t size) { return size > 1; });
  std::ranges::stable_partition(usual, [&](std::size_t axis) { return extent[axis] > 1; });
  std::vector<axis_order> all;
  for (int first = 0; first < std::max<index_t>(count, 1); ++first) {
    for (int second = 1; second < std::max<index_t>(count, 2); ++second) {
      axis_order& order = all.emplace_back(usual);
      std::rotate(order.begin(), order.begin() + first, order.begin() + first + 1);
      std::rotate(order.begin() + 1, order.begin() + second, order.begin() + second + 1);
    }
  }
  return all;
}

/// How the taps along one axis share patches. A patch holds every `stride`th cell of the source, so
/// taps share one only if they agree modulo the stride. Tap j reads patch `j % patches`, which
/// starts where that tap meets the first position.
///
/// With 3 taps, stride 2 and 4 positions:
///
///   patch 0: source 0 2 4 6 8    tap 0 from its cell 0, and tap 2 from its cell 1
///   patch 1: source 1 3 5 7 9    tap 1 from its cell 0
struct patch_axis {
  patch_axis() = default;
  /// Taps so far apart that a halo would save nothing get a patch each.
  patch_axis(const axis_strides& source, index_t taps, int positions)
      : stride(static_cast<int>(source.per_target)), cells(positions) {
    const index_t common = std::gcd(source.per_target, source.per_tap);
    const index_t residues = std::min(source.per_target / common, taps);
    const index_t halo = (ceil_div(taps, residues) - 1) * (source.per_tap / common);
    patches = static_cast<int>(taps);
    if (residues * (positions + halo) >= taps * positions) return;
    patches = static_cast<int>(residues);
    shift = static_cast<int>(source.per_tap / common);
    cells += static_cast<int>(halo);
  }
  /// One patch of a source without a stride, with this halo.
  patch_axis(int positions, int halo) : shift(1), cells(positions + halo) {}

  int first_cell(int tap) const { return tap / patches * shift; }

  int stride = 1;
  int patches = 1;
  int shift = 0;
  int cells = 1;
};

struct patch_shape {
  bool fits_tma() const {
    return std::ranges::all_of(
        axes, [](const patch_axis& axis) { return axis.cells * axis.stride <= max_box_reach; });
  }
  int cells() const { return axes[0].cells * axes[1].cells * axes[2].cells * axes[3].cells; }
  int patches() const { return axes[1].patches * axes[2].patches * axes[3].patches; }
  /// What a patch takes in shared memory.
  int slot_bytes(int cell_bytes) const {
    return static_cast<int>(round_up(index_t{cells()} * cell_bytes, swizzle_period));
  }

  /// The number of the cell at these coordinates.
  int cell_at(const ndhw<int>& at) const {
    int cell = 0;
    for (std::size_t i = 4; i-- > 0;) cell = cell * axes[order[i]].cells + at[order[i]];
    return cell;
  }
  /// The cells from one coordinate along `axis` to the next.
  int pitch(std::size_t axis) const {
    ndhw<int> at{};
    at[axis] = 1;
    return cell_at(at);
  }

  ndhw<patch_axis> axes;
  axis_order order{3, 2, 1, 0};
};

/// The coordinates of member `number` of a box, whose axes run in `order`.
inline ndhw<int> coordinates_of(int number, const ndhw<int>& box,
                                const axis_order& order = {3, 2, 1, 0}) {
  ndhw<int> at{};
  for (const std::size_t axis : order) {
    at[axis] = number % box[axis];
    number /= box[axis];
  }
  return at;
}

}  // namespace gradkern::detail::gpu::wgmma
