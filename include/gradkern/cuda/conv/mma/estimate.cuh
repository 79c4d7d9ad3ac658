// Estimates the time of a launch from the load that its blocks put on the tensor cores, shared
// memory, instruction issue and L2. Nothing is timed, so the same problem always gets the same
// tiling.
#pragma once

#include <cmath>
#include <initializer_list>

#include "gradkern/cuda/conv/mma/outline.cuh"

namespace gradkern::detail::gpu::mma {

/// What one block asks of its multiprocessor, in clock cycles of an H100. Other cards differ by
/// factors that seldom change which tiling is best.
struct block_work {
  double tensor = 0;        // cycles of all four tensor cores
  double shared = 0;        // cycles of shared memory, at 128 bytes each
  double instructions = 0;  // issued by all warps together
  double l2_bytes = 0;
  double waits = 0;  // cycles of latency, which only other blocks can fill

  /// Adds the work of fetching a patch `count` times.
  void fetch(const patch_layout& patch, double count, int element_bytes, bool in_packets) {
    const double packets = count * static_cast<double>(patch.rows() * patch.columns());
    const int copies = in_packets ? 1 : packet_bytes / element_bytes;
    instructions += packets / warp_size * (14 + 4 * copies);
    shared += packets / 8 * (in_packets ? 2 : 6);
    l2_bytes += packets * packet_bytes;
  }

  /// The cycles of a whole launch. A multiprocessor is bound either by its busiest unit, or by the
  /// latency of its waves of `resident` blocks. The maxima are soft, since units overlap only in
  /// part.
  double cycles(const layer_outline& o, double blocks, int warps, int resident) const {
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

}  // namespace gradkern::detail::gpu::mma
