// The two problems that every norm and activation comes down to.
//
//     y = activation((x - mean) / sqrt(variance + eps) * scale + shift + residual)
//
// The norms differ only in which cells share their mean and variance. Those cells are a *set*.
#pragma once

#include "gradkern/ops/norm/grid.hpp"
#include "gradkern/ops/norm/params.hpp"

namespace gradkern::detail::norms {

enum class sets_of {
  /// A set is `group` channels of one sample of the grid: instance, group and batch norm.
  channels,
  /// A set is all channels at one position: layer and RMS norm.
  positions,
};

/// Where a set's mean and variance come from.
enum class moments_from {
  nowhere,  ///< an activation alone: the mean is 0, and x is divided by 1
  input,    ///< they are those of x. A forward pass measures them, and a backward reads the table
  table,    ///< both passes read them from the table, and to the gradient they are constants
  running,  ///< the same, from the running statistics
};

/// A mean and a variance for each set. Sets of positions are found through the grid.
template <class Double>
struct moments_table {
  GRADKERN_HOST_DEVICE index_t offset(index_t sample, index_t group) const {
    return sample * sample_stride + group * group_stride;
  }
  moments_table<const double> read_only() const {
    return {data, sample_stride, group_stride, to_variance};
  }

  Double* data = nullptr;
  index_t sample_stride = 0;
  index_t group_stride = 0;
  index_t to_variance = 1;
};

/// What both passes read, and how they normalise it. A GPU's kernels take it as it is.
template <class T>
struct norm_inputs {
  sets_of sets = sets_of::channels;
  moments_from source = moments_from::nowhere;
  index_t group = 1;
  bool centered = true;  // false for RMS norm, which takes 0 for the mean
  double eps = 0;
  const T* x = nullptr;
  const T* residual = nullptr;
  channel_values<const T> scale, shift, running_mean, running_variance;
  moments_table<const double> moments;
};

/// Running statistics that a forward pass moves towards the moments that it measured.
template <class T>
struct running_update {
  channel_values<T> mean, variance;
  double momentum = 0;
  bool wanted = false;  // which the pointers cannot tell, while a workspace is being sized
};

/// Without `grid.has[of_out]` it only measures the moments.
template <class T>
struct forward_problem {
  const char* operation = nullptr;
  cell_grid grid;
  norm_inputs<T> in;
  gradkern::activation activation;
  T* y = nullptr;
  moments_table<double> measured;  // null if the caller does not keep them
  running_update<T> running;
  /// The samples and groups of `measured`, if x has no cells. Their moments are then zeros.
  index_t empty_samples = 0, empty_groups = 0;
};

/// sum(dy) and sum(dy u) over the positions of each sample and channel, with u the standardised x,
/// as a dense [samples, channels, 2]. A batch norm, whose grid has one sample, adds theirs up.
struct known_sums {
  GRADKERN_HOST_DEVICE bool present() const { return samples > 0; }

  /// Sum 0 or 1 of a channel, in one sample of the grid.
  GRADKERN_HOST_DEVICE double at(index_t sample, index_t channel, int which) const {
    double sum = 0;
    for (index_t n = spans_batch ? 0 : sample; n < (spans_batch ? samples : sample + 1); ++n) {
      sum += data[2 * (n * channels + channel) + which];
    }
    return sum;
  }

  const double* data = nullptr;
  index_t samples = 0;
  index_t channels = 0;
  bool spans_batch = false;
};

template <class T>
struct backward_problem {
  const char* operation = nullptr;
  cell_grid grid;
  norm_inputs<T> in;
  gradkern::activation activation;
  const T* dy = nullptr;
  T* dx = nullptr;
  T* dresidual = nullptr;
  channel_values<T> dscale, dshift;
  bool wants_parameters = false;  // either of those two
  /// Spares the reduction, and may be ignored. Only for sets of channels, with no activation.
  known_sums sums;
};

template <class T>
void zero_empty_sets(const forward_problem<T>& p) {
  for (index_t i = 0; i < p.empty_samples * p.empty_groups; ++i) {
    double* entry = p.measured.data + p.measured.offset(i / p.empty_groups, i % p.empty_groups);
    entry[0] = entry[p.measured.to_variance] = 0;
  }
}

// The host's way to read and write `channel_values`.

template <class T>
accumulator_t<T> value_at(const channel_values<T>& values, index_t channel,
                          accumulator_t<T> absent = 0) {
  if (values.narrow != nullptr) return widen(values.narrow[channel * values.stride]);
  return values.wide != nullptr ? values.wide[channel * values.stride] : absent;
}

template <class T>
void set_value(const channel_values<T>& values, index_t channel, double value) {
  if (values.narrow != nullptr) values.narrow[channel * values.stride] = static_cast<T>(value);
  if (values.wide != nullptr) {
    values.wide[channel * values.stride] = static_cast<accumulator_t<T>>(value);
  }
}

}  // namespace gradkern::detail::norms
