// A layer and a device as the search for a tiling sees them, and what both passes' estimates share.
//
// The estimates' constants are a fit to the times of 14,000 tilings of 36 layers on an H200. They
// count cycles at 1.6 GHz, to which it slows under such a load. The tilings that they choose take
// 2% longer than the best that were timed, on average.
#pragma once

#include <algorithm>
#include <cmath>

#include "gradkern/cuda/conv/wgmma/patch.cuh"
#include "gradkern/cuda/conv/wgmma/ring.cuh"

namespace gradkern::detail::gpu::wgmma {

inline constexpr int stacked_taps = 3;
inline constexpr std::size_t no_axis = 0;  // the batch has one tap, so it never stacks any

/// Tensor cores round their sums towards zero, so a chain of steps shrinks in proportion to its
/// length. This one loses at most 1e-4, which is less than the rounding of any factor.
inline constexpr int max_chain_steps = 2048;

/// All that the choice of a tiling depends on, and so the key under which it is cached. For a
/// weight gradient the source is x, and the target dy.
struct layer_outline {
  ndhw<index_t> sources{};
  ndhw<index_t> targets{}, taps{};  // of the largest phase
  ndhw<axis_strides> strides{};
  ndhw<index_t> halo{};  // that the taps of all phases need together
  int phases = 1;
  int all_taps = 1;  // of all phases together
  bool has_empty_phase = false;
  int source_channels = 0, target_channels = 0;
  int element_bytes = 0;
  int multiprocessors = 0, arena_bytes = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): the 0 is the compiler's own
  auto operator<=>(const layer_outline&) const = default;

  void set_device(const device_limits& device) {
    multiprocessors = device.multiprocessors;
    arena_bytes = device.block_shared_bytes - arena::slack;
  }

  /// Whether the taps along `axis` can lie side by side in the columns of one product.
  bool can_stack(std::size_t axis) const {
    return phases == 1 && targets[axis] > 1 && taps[axis] == stacked_taps &&
           strides[axis].per_target == 1;
  }

  /// The part of the device that a wave of so many blocks keeps busy.
  double busy(index_t blocks) const {
    return static_cast<double>(std::min<index_t>(blocks, multiprocessors)) / multiprocessors;
  }
  double waves(index_t blocks) const {
    return static_cast<double>(ceil_div(blocks, multiprocessors));
  }
};

/// The cycles of units that work side by side, and get in each other's way when all are busy.
inline double overlapped(double a, double b, double c) {
  return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b + c * c * c * c));
}

/// The cycles of `count` products, while TMA writes `loaded` bytes to shared memory.
inline double tensor_cycles(double count, int columns, double loaded) {
  return 0.95 *
         std::max(count * product_cycles(columns), count * reading_cycles(columns) + loaded / 128);
}

}  // namespace gradkern::detail::gpu::wgmma
