// What the searches for a gather's and a weight gradient's tiling share.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>
#include <utility>

#include "gradkern/cuda/conv/mma/math.cuh"
#include "gradkern/cuda/conv/mma/patch_reader.cuh"
#include "gradkern/cuda/queue.cuh"

namespace gradkern::detail::gpu {

inline constexpr int static_shared_bytes = 2816;  // of the kernels' notes, at most

/// The fragments whose sums one warp holds, and the registers that a thread may then use.
struct warp_tile {
  int rows, columns, registers;
};

/// Calls `use(std::integral_constant<std::size_t, index>)`, for an `index` below `Count`.
template <std::size_t Count, class Use>
void with_constant(int index, const Use& use) {
  if constexpr (Count > 0) {
    if (index == Count - 1) return use(std::integral_constant<std::size_t, Count - 1>{});
    with_constant<Count - 1>(index, use);
  }
}

/// What a tiling depends on. Channels count one group, and the batch is an axis with one tap.
struct dense_outline {
  boxed<index_t> targets{}, taps{};  // of the largest phase
  boxed<axis_steps> steps{};
  index_t phases = 1;
  index_t all_taps = 1;  // of all phases together
  index_t groups = 1, source_channels = 0, target_channels = 0;
  bool source_in_packets = false, target_in_packets = false;
  int multiprocessors = 0, block_shared_bytes = 0, multiprocessor_shared_bytes = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): the 0 is the compiler's own
  auto operator<=>(const dense_outline&) const = default;

  void set_device(const device_limits& device) {
    multiprocessors = device.multiprocessors;
    block_shared_bytes = device.block_shared_bytes - static_shared_bytes;
    multiprocessor_shared_bytes = device.multiprocessor_shared_bytes;
  }

  boxed<patch_axis> patch_axes(const boxed<int>& box, const boxed<int>& run) const {
    boxed<patch_axis> axes;
    for (std::size_t i = 0; i < 4; ++i) axes[i] = {steps[i], box[i], run[i]};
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

/// The bytes of shared memory for an array, up to the next that starts in the first bank.
inline int shared_room(index_t count, std::size_t each) {
  return static_cast<int>(round_up(count * static_cast<index_t>(each), 128));
}

inline int volume_of(const boxed<int>& box) {
  return box[0] * box[1] * box[2] * box[3];
}

/// How many boxes, or runs, cover `extent`.
inline index_t cover(const boxed<index_t>& extent, const boxed<int>& box) {
  index_t count = 1;
  for (std::size_t i = 0; i < 4; ++i) count *= ceil_div(extent[i], box[i]);
  return count;
}

/// Runs of at most `most` taps: whole rows and planes of the kernel first, then ever fewer.
template <class Visit>
void for_each_run(const dense_outline& o, int most, const Visit& visit) {
  boxed<int> run{1, 1, 1, 1};
  visit(run);
  for (std::size_t axis = 3; axis > 0; --axis) {
    const int room = most / volume_of(run);
    for (const int limit : {2, 4, 8, 16, 64}) {
      const auto taps = static_cast<int>(even_piece(o.taps[axis], std::min(limit, room)));
      if (taps <= run[axis]) continue;
      run[axis] = taps;
      visit(run);
    }
    if (run[axis] < o.taps[axis]) return;
  }
}

/// The box of at most `positions` that covers the targets with the least work, or an empty one if
/// no patch is small enough. A cell of the patch costs about as much as two taps of a position.
inline boxed<int> best_box(const dense_outline& o, int positions, const boxed<int>& run,
                           int depth) {
  boxed<int> best{};
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](const boxed<int>& box) {
    double cells = 1;
    const boxed<patch_axis> axes = o.patch_axes(box, run);
    for (std::size_t i = 0; i < 4; ++i) {
      if (axes[i].reach() > longest_reach(i)) return;
      cells *= static_cast<double>(axes[i].cells);
    }
    if (cells > 16 * positions) return;
    // Short rows waste sectors of a channels-first tensor, and meet in the banks.
    const double rows = static_cast<double>(volume_of(box)) / box[3] *
                        ((o.source_in_packets ? 1 : 16) + (o.target_in_packets ? 1 : 16));
    const auto products = static_cast<double>(round_up(volume_of(box), depth) * volume_of(run));
    const double cost =
        static_cast<double>(cover(o.targets, box)) * (products + 2 * cells + rows + positions);
    if (cost < least) best = box;
    least = std::min(least, cost);
  };
  boxed<int> box{};
  const auto extend = [&](const auto& self, std::size_t axis, int room) -> void {
    const auto fitted = [&](int limit) {
      return static_cast<int>(even_piece(o.targets[axis], limit));
    };
    for (int limit = room; limit > 0;
         limit = axis == 0
                     ? 0
                     : static_cast<int>(std::bit_floor(static_cast<unsigned>(box[axis] - 1)))) {
      box[axis] = fitted(limit);
      axis == 0 ? consider(box) : self(self, axis - 1, room / box[axis]);
    }
  };
  extend(extend, 3, positions);
  return best;
}

/// What one block asks of its multiprocessor, in clock ticks of an H100. Other cards differ by
/// factors that seldom change which tiling is best.
struct block_work {
  double tensor = 0;        // on all four tensor cores
  double shared = 0;        // at 128 bytes a tick
  double instructions = 0;  // of all warps
  double l2_bytes = 0;
  double waits = 0;  // during which only other blocks can work

  /// Adds `count` copies of a patch.
  void fetch(const patch_layout& patch, double count, int element_bytes, bool in_packets) {
    const double pieces = count * static_cast<double>(patch.rows() * patch.columns());
    const int copies = in_packets ? 1 : piece_bytes / element_bytes;
    instructions += pieces / warp_size * (14 + 4 * copies);
    shared += pieces / 8 * (in_packets ? 2 : 6);
    l2_bytes += pieces * piece_bytes;
  }

  /// Of a whole launch.
  double ticks(const dense_outline& o, double blocks, int warps, int resident) const {
    const auto soft_max = [](std::initializer_list<double> terms) {
      double sum = 0;
      for (const double term : terms) sum += term * term * term;
      return std::cbrt(sum);
    };
    const double busy = soft_max({tensor, shared, instructions / 4, l2_bytes / 28});
    const double alone = (4 * tensor + 2 * instructions) / warps + waits;
    const double each = std::ceil(blocks / o.multiprocessors);
    return soft_max({each * busy, std::ceil(each / resident) * alone});
  }
};

/// The candidate with the fewest `ticks`. A search takes far longer than a launch, so each
/// outline's answer is remembered.
template <class Tiling>
Tiling best_tiling(const dense_outline& outline) {
  constexpr std::size_t most_remembered = 4096;
  static std::mutex guard;
  static std::map<dense_outline, Tiling> known;
  const std::scoped_lock lock(guard);
  if (const auto found = known.find(outline); found != known.end()) return found->second;
  Tiling best{.ticks = std::numeric_limits<double>::infinity()};
  Tiling::for_each(outline, [&](const Tiling& next) {
    if (next.ticks < best.ticks) best = next;
  });
  if (known.size() == most_remembered) known.clear();
  return known[outline] = best;
}

/// Kernels count channels and taps in `int`.
inline void check_counts(const char* operation, const window& win, index_t channels) {
  constexpr index_t most = index_t{1} << 27;
  if (capped_product(win.taps(), channels) <= most * 8 && win.taps() <= most) return;
  refuse(operation, "a group has ", channels, " channels and ", win.taps(),
         " taps, but the GPU takes at most 2^27 taps, and 2^30 taps times channels");
}

}  // namespace gradkern::detail::gpu
