// The thresholds of the direct engine that its passes and its estimate share.
#pragma once

#include "gradkern/core/integer.hpp"

namespace gradkern::detail {

struct direct_blocking {
  /// Whether the data pass can read its source without packing it. A few separate planes are only
  /// as many streams, which the processor's prefetcher follows.
  static constexpr bool source_suits_kernel(bool channels_last, index_t channels) {
    return channels_last || channels <= 4;
  }

  /// Whether the weight gradient runs one product for each tap, over only the positions at which
  /// that tap falls inside x. With few channels, all taps must share a product to fill its rows.
  static constexpr bool multiplies_by_tap(index_t x_channels) { return x_channels >= 16; }
};

}  // namespace gradkern::detail
