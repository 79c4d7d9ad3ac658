// The mathematics of the norms, which the CPU's and the GPU's kernels share.
//
// With r = 1 / sqrt(variance + eps), a norm's two passes over the cells of a set are
//
//     z = (x - mean) r scale + shift + residual        y = activation(z)
//     dz = dy activation'(z)                           dx = r (g - mean(g) - u mean(g u))
//
// where u = (x - mean) r, g = scale dz, and the last two means are over the set. So each pass is
// one reduction, and then one map whose few terms depend only on the set and the channel.
//
// Kernels never form x * a + b, which would cancel where the mean is many deviations from zero.
// They subtract the mean rounded to their accumulator `S`, and the terms make up for what that
// lost.
#pragma once

#include <cmath>
#include <limits>

#include "gradkern/ops/norm/activations.hpp"
#include "gradkern/ops/norm/problem.hpp"

namespace gradkern::detail::norms {

struct moments {
  double mean = 0;
  double variance = 0;
};

/// The moments of `count` cells, from their mean and the sum of their squared deviations.
///
/// Squares that overflowed `S` give NaN. An infinite variance would pass for a constant channel.
template <class S>
GRADKERN_FORMULA inline moments finish_moments(double mean, double squares, double per_cell,
                                               bool centered) {
  constexpr double most = sizeof(S) == 4 ? 3.4e38 : 1.7e308;
  const double spread = squares < 0 ? 0 : squares * per_cell;
  const double variance = centered ? spread : spread + mean * mean;
  return {centered ? mean : 0, variance <= most ? variance : static_cast<double>(NAN)};
}

template <class Double>
GRADKERN_FORMULA inline moments load_moments(const moments_table<Double>& table, index_t offset) {
  return {table.data[offset], table.data[offset + table.to_variance]};
}

GRADKERN_FORMULA inline void store_moments(const moments_table<double>& table, index_t offset,
                                           const moments& found) {
  table.data[offset] = found.mean;
  table.data[offset + table.to_variance] = found.variance;
}

/// A GPU's own is within two units in the last place, and a tenth of the instructions.
template <class S>
GRADKERN_FORMULA inline S inverse_root(S x) {
#ifdef __CUDA_ARCH__
  return rsqrt(x);
#else
  return 1 / std::sqrt(x);
#endif
}

/// u = (x - center - remainder) * factor. The default leaves x as it is.
template <class S>
struct standardisation {
  standardisation() = default;
  GRADKERN_FORMULA standardisation(const moments& of_set, double eps)
      : center(static_cast<S>(of_set.mean)),
        remainder(static_cast<S>(of_set.mean - center)),
        factor(inverse_root(static_cast<S>(of_set.variance + eps))) {}

  GRADKERN_FORMULA S of(S x) const { return (x - center - remainder) * factor; }

  /// dx, from a cell's g and u, and the set's means of g and of g u.
  GRADKERN_FORMULA S gradient(S g, S u, S mean_g, S mean_gu) const {
    return factor * (g - (mean_g + u * mean_gu));
  }

  /// sum(dz u), from the sums of dz and of dz (x - center).
  GRADKERN_FORMULA double sum_with_u(double sum, double centered_sum) const {
    return (centered_sum - remainder * sum) * factor;
  }

  S center = 0;
  S remainder = 0;
  S factor = 1;
};

/// How a set of channels is standardised whose moments are not being measured. `read(values,
/// channel)` is the host's or the device's way to read `channel_values`.
template <class T, class Read>
GRADKERN_FORMULA inline standardisation<accumulator_t<T>> known_set(const norm_inputs<T>& in,
                                                                    index_t sample, index_t group,
                                                                    const Read& read) {
  if (in.source == moments_from::nowhere) return {};
  const moments known =
      in.source == moments_from::running
          ? moments{read(in.running_mean, group), read(in.running_variance, group)}
          : load_moments(in.moments, in.moments.offset(sample, group));
  return {known, in.eps};
}

/// The shift of a norm that has none. Adding it keeps the sign of a zero.
template <class S>
inline constexpr S no_shift = -S{0};

/// z = (x - center) * gain + offset, before the residual. `N` is `S`, or a vector of it.
template <class N>
struct affine_terms {
  GRADKERN_FORMULA N of(N x) const { return (x - center) * gain + offset; }

  N center, gain, offset;
};

template <class S>
GRADKERN_FORMULA inline affine_terms<S> affine_terms_of(const standardisation<S>& set, S scale,
                                                        S shift) {
  const S gain = set.factor * scale;
  return {set.center, gain, shift - set.remainder * gain};
}

/// What dx owes to the moments: dx = gain * dz + slope * (x - center) + offset.
template <class N>
struct moment_terms {
  N slope, offset;
};

/// From the set's means of g and of g u.
template <class S>
GRADKERN_FORMULA inline moment_terms<S> moment_terms_of(const standardisation<S>& set,
                                                        double mean_g, double mean_gu) {
  const double slope = -mean_gu * set.factor * set.factor;
  return {static_cast<S>(slope), static_cast<S>(-mean_g * set.factor - slope * set.remainder)};
}

/// A running statistic, moved towards the mean over the samples of what they measured. As in
/// PyTorch, the running variance is the unbiased one.
GRADKERN_FORMULA inline moments updated(const moments& running, const moments_table<double>& table,
                                        index_t channel, index_t samples, index_t cells,
                                        double momentum) {
  moments sum;
  for (index_t sample = 0; sample < samples; ++sample) {
    const moments found = load_moments(table, table.offset(sample, channel));
    sum.mean += found.mean;
    sum.variance += found.variance;
  }
  const double weight = momentum / static_cast<double>(samples);
  const double unbiased = static_cast<double>(cells) / static_cast<double>(cells - 1);
  return {(1 - momentum) * running.mean + weight * sum.mean,
          (1 - momentum) * running.variance + weight * unbiased * sum.variance};
}

}  // namespace gradkern::detail::norms
