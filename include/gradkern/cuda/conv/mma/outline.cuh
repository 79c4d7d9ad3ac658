// A layer and a device as the search for a tiling sees them, and the arithmetic of tiles that both
// passes use.
#pragma once

#include <algorithm>

#include "gradkern/cuda/conv/mma/math.cuh"
#include "gradkern/cuda/conv/mma/patch.cuh"
#include "gradkern/cuda/queue.cuh"

namespace gradkern::detail::gpu::mma {

inline constexpr int static_shared_bytes = 2816;  // at least a kernel's static __shared__

/// The fragments whose sums one warp holds, and the registers that a thread may then use.
struct warp_tile {
  int rows, columns, registers;
};

/// All that the choice of a tiling depends on, and so the key under which it is cached. Channels
/// count one group, and the batch is an axis with one tap.
struct layer_outline {
  ndhw<index_t> targets{}, taps{};  // of the largest phase
  ndhw<axis_strides> strides{};
  index_t phases = 1;
  index_t all_taps = 1;  // of all phases together
  index_t groups = 1, source_channels = 0, target_channels = 0;
  // Whether patches are copied in packets. For a data pass's target, only that it is channels-last.
  bool source_in_packets = false, target_in_packets = false;
  int multiprocessors = 0, block_shared_bytes = 0, multiprocessor_shared_bytes = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): the 0 is the compiler's own
  auto operator<=>(const layer_outline&) const = default;

  void set_device(const device_limits& device) {
    multiprocessors = device.multiprocessors;
    block_shared_bytes = device.block_shared_bytes - static_shared_bytes;
    multiprocessor_shared_bytes = device.multiprocessor_shared_bytes;
  }

  ndhw<patch_axis> patch_axes(const ndhw<int>& box, const ndhw<int>& run) const {
    ndhw<patch_axis> axes;
    for (std::size_t i = 0; i < 4; ++i) axes[i] = {strides[i], box[i], run[i]};
    return axes;
  }

  /// How many blocks a multiprocessor holds at once.
  int resident_blocks(int warps, const warp_tile& tile, index_t shared_bytes) const {
    if (shared_bytes > block_shared_bytes) return 0;
    return std::min(
        65536 / (tile.registers * warp_size * warps),
        multiprocessor_shared_bytes / static_cast<int>(shared_bytes + static_shared_bytes + 1024));
  }
};

/// The bytes that an array takes in a block's shared arena, padded so that the next array starts in
/// the first bank.
inline int arena_bytes(index_t count, std::size_t each) {
  return static_cast<int>(round_up(count * static_cast<index_t>(each), 128));
}

/// Refuses a layer whose channels and taps the kernels cannot count in `int`.
inline void check_counts(const char* operation, const window& win, index_t channels) {
  constexpr index_t most = index_t{1} << 27;
  if (capped_product(win.taps(), channels) <= most * 8 && win.taps() <= most) return;
  refuse(operation, "a group has ", channels, " channels and ", win.taps(),
         " taps, but the GPU takes at most 2^27 taps, and 2^30 taps times channels");
}

}  // namespace gradkern::detail::gpu::mma
