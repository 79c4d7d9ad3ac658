// What the host's passes over a trial's samples compute, and what they are given.
#pragma once

#include "gradkern/spd/covariance/shrinkage.hpp"

namespace gradkern::detail::spd {

/// The samples of one trial, as columns, and how much each counts.
template <class T>
struct trial_samples : matrix<const T> {
  bool is_weighted() const { return weights.data != nullptr; }
  double count_of(index_t t) const { return is_weighted() ? weights(0, t) * count.scale : 1; }

  matrix<const T> weights;
  sample_count count;
};

/// Means over one trial's samples z = (x - origin - mean) / unit.
struct moments {
  /// The first of the heaviest samples. Taking it off first makes a flat channel's variance exactly
  /// 0, where the rounding of its mean would pass for a faint signal.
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

/// What the gradients of a trial's samples come from, and where they go. A gradient that is not
/// wanted has no data.
template <class T>
struct sample_gradients : sample_slopes {
  matrix<double> linear;  ///< the G of `sample_slopes`
  matrix<T> dx;
  matrix<T> dweights;  ///< one row
};

}  // namespace gradkern::detail::spd
