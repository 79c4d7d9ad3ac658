// How many samples a trial has. A weight says how many times its sample counts.
#pragma once

#include "gradkern/spd/linalg/numbers.hpp"

namespace gradkern::detail::spd {

/// The passes work with *counts*, which are the weights times a power of two that keeps their sums
/// in range. Without weights, each count is 1.
struct sample_count {
  /// The sum of the weights themselves, which may be infinite.
  GRADKERN_HOST_DEVICE double total() const { return sum / scale; }

  /// Whether weights with this total serve. Where the total `matters`, those that were normalised
  /// to 1 would count as one sample, and silently give a meaningless result.
  GRADKERN_HOST_DEVICE bool suffices(bool matters) const { return total() > (matters ? 1.5 : 0); }

  /// The gradient of a weight, from the `slope` along its count in units of `unit`². A masked
  /// sample may hold anything, and gets 0 where that leaves it no gradient.
  template <class T>
  GRADKERN_HOST_DEVICE T weight_gradient(double slope, double unit, double count) const {
    const T gradient = static_cast<T>(slope * unit * unit * scale);
    return count > 0 || abs(double{gradient}) <= f64_max ? gradient : T{0};
  }

  double sum = 0;  ///< of the counts
  double scale = 1;
};

/// `count` times `value`, where a count of 0 masks any value.
GRADKERN_HOST_DEVICE inline double counted(double count, double value) {
  return count > 0 ? count * value : 0;
}

}  // namespace gradkern::detail::spd
