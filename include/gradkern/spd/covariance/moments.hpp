// What the host's passes over a trial's samples compute, and what they are given.
#pragma once

#include "gradkern/spd/linalg/matrix.hpp"

namespace gradkern::detail::spd {

/// Means over one trial's samples z = (x - origin - mean) / unit.
struct moments {
  /// The first sample. Taking it off first makes a flat channel's variance exactly 0, where the
  /// rounding of its mean would pass for a faint signal.
  matrix<double> origin;
  matrix<double> mean;    ///< of x - origin
  matrix<double> second;  ///< of z zᵀ
  /// The weight of each channel in a sample's *energy*, which is Σ weight z² over the channels.
  matrix<double> weights;
  matrix<double> third;           ///< of energy z
  matrix<double> channel_fourth;  ///< of energy z², for each channel
  double fourth = 0;              ///< of energy²
  /// A power of two near the largest sample, so that fourth powers stay in range.
  double unit = 1;
};

/// The moments that one pass takes: the second, and the higher ones, which read the weights.
struct orders {
  bool second = false;
  bool higher = false;
};

/// A sample's gradient is unit * (linear z + cubic * weights * (energy z - third)).
struct sample_jacobian {
  matrix<double> linear;
  double cubic = 0;
};

}  // namespace gradkern::detail::spd
