// The blocking of the width-lanes engine that its passes and its estimate share.
#pragma once

#include <algorithm>

#include "gradkern/core/integer.hpp"

namespace gradkern::detail {

struct width_lanes_blocking {
  /// The source channels that one product of the data pass sums over.
  static constexpr index_t data_channels = 32;
  /// The channels of x in one block of the weight gradient.
  static constexpr index_t weight_channels = 16;
  /// The most positions in a box of the weight gradient.
  static constexpr index_t weight_positions = 8192;

  /// The groups that share one patch when a tensor is channels-last. A transposing copy needs a
  /// vector's worth of channels, so small groups go together, up to 64 source channels.
  static constexpr index_t transposed_groups(index_t groups, index_t in, index_t out,
                                             index_t lanes) {
    return std::clamp<index_t>(std::min(lanes / std::min(in, out), 64 / in), 1, groups);
  }
};

}  // namespace gradkern::detail
