// What the kernels of covariance read and keep in device memory.
#pragma once

#include <new>

#include "gradkern/cuda/spd/batching/array.cuh"
#include "gradkern/cuda/spd/batching/sums.cuh"
#include "gradkern/cuda/spd/linalg/product.cuh"
#include "gradkern/ops/spd/covariance_problem.hpp"
#include "gradkern/spd/covariance/shrinkage.hpp"

namespace gradkern::detail::spd::device {

/// The samples in one uncompensated sum. It is short, so that its rounding cannot pass for a faint
/// signal.
inline constexpr int sample_run = 64;

struct channel_centre {
  double origin;
  double mean;     ///< of x - origin
  double largest;  ///< of |x - origin|
};

/// What a trial's weights come to.
struct weighing {
  sample_count count;
  index_t heaviest = 0;  ///< the first of the heaviest samples
  bool valid = true;     ///< whether each weight is finite, and 0 or more
};

template <class T>
struct covariance_plan {
  /// One trial's samples, from some sample on.
  struct samples_view {
    __device__ double operator()(int channel, index_t t) const {
      const channel_centre& centre = channel_centres[channel];
      return (x[channel * channel_stride + t * sample_stride] - centre.origin - centre.mean) *
             scale;
    }

    const T* x;
    index_t channel_stride;
    index_t sample_stride;
    const channel_centre* channel_centres;
    double scale;
  };

  /// Their counts.
  struct counts_view {
    __device__ double operator[](index_t t) const {
      return weights != nullptr ? weights[t * stride] * scale : 1;
    }
    __device__ double masked(index_t t, double value) const { return (*this)[t] > 0 ? value : 0; }

    const T* weights = nullptr;
    index_t stride = 0;
    double scale = 1;
  };

  __device__ const T* first_of(index_t trial) const {
    return static_cast<const T*>(x.data) + x.offsets(trial);
  }
  __device__ const T* weights_of(index_t trial) const {
    return static_cast<const T*>(weights.data) + weights.offsets(trial);
  }
  __device__ weighing weighing_of(index_t trial) const {
    return weights.present ? weighings[trial] : weighing{{static_cast<double>(samples)}};
  }
  __device__ samples_view samples_of(index_t trial, index_t first) const {
    return {first_of(trial) + first * x.col_stride, x.row_stride, x.col_stride,
            channel_centres + trial * channels, scales[trial]};
  }
  __device__ counts_view counts_of(index_t trial, index_t first) const {
    if (!weights.present) return {};
    return {weights_of(trial) + first * weights.row_stride, weights.row_stride,
            weighings[trial].count.scale};
  }

  /// The side of the matrix of moments.
  GRADKERN_HOST_DEVICE int side() const { return channels + (rule.uses_energy() ? 1 : 0); }
  GRADKERN_HOST_DEVICE index_t tiles_across() const { return ceil_div(side(), product_tile::side); }
  GRADKERN_HOST_DEVICE index_t lower_tiles() const {
    return tiles_across() * (tiles_across() + 1) / 2;
  }

  __device__ group_matrix moments_of(index_t trial) const {
    return {moments.total(trial), side(), side()};
  }
  __device__ group_matrix channel_fourths_of(index_t trial) const {
    if (channel_fourths == nullptr) return {};
    return {channel_fourths + trial * channels, channels, 1};
  }
  __device__ group_matrix linear_of(index_t trial) const {
    return {linear + trial * channels * channels, channels, channels};
  }

  __device__ double weight(index_t trial, int channel) const {
    return variances != nullptr ? rule.weight(variances[trial * channels + channel]) : 1;
  }

  /// The term of `sample_slopes` with `cubic`, with a `factor` on the energy, if the rule uses
  /// that.
  __device__ double cubic_term(index_t trial, int channel, index_t t, double z,
                               double factor) const {
    // The third moment is what centring takes off.
    const double third = centres ? moments_of(trial)(channel, channels).value : 0;
    return slopes[trial].cubic * weight(trial, channel) *
           (factor * energies[trial * samples + t] * z - third);
  }

  index_t trials;
  int channels;
  index_t samples;
  shrinkage_rule rule;
  bool centres;
  bool needs_moments;
  batch_array x, weights, y, amounts, dy, dx, dweights;
  status_view status;

  weighing* weighings = nullptr;
  channel_centre* channel_centres = nullptr;
  double* scales = nullptr;  ///< 1 / unit, or NaN for a bad trial
  double* energies = nullptr;
  // Of each channel, only where an energy's weights depend on its variance.
  real* variances = nullptr;
  real* channel_fourths = nullptr;
  chunked_sums moments{};
  real* linear = nullptr;  ///< the G of `sample_slopes`
  sample_slopes* slopes = nullptr;
};

template <class T>
covariance_plan<T> plan_for(const covariance_problem<T>& p) {
  if (capped_product(p.channels, p.channels) > max_matrix_elements) throw std::bad_alloc();
  const auto on_device = [&](const optional_view<const T>& given, entry_kind kind) {
    return given ? batch_array(array(p.operation, "", *given, kind), p.batch) : batch_array();
  };
  covariance_plan<T> plan{p.batch.count(),
                          static_cast<int>(p.channels),
                          p.samples,
                          p.params,
                          !p.params.assume_centered,
                          p.needs_moments(),
                          on_device(p.x, entry_kind::matrix),
                          on_device(p.weights, entry_kind::vector),
                          on_device(p.y, entry_kind::matrix),
                          on_device(p.amounts, entry_kind::number),
                          on_device(p.dy, entry_kind::matrix),
                          on_device(p.dx, entry_kind::matrix),
                          on_device(p.dweights, entry_kind::vector),
                          p.params.status};
  plan.moments = {plan.trials, 1, index_t{plan.side()} * plan.side()};
  if (plan.needs_moments) {
    plan.moments.chunks =
        chunks_for(plan.trials, p.samples / sample_run, plan.lower_tiles() * warp_size);
  }
  return plan;
}

}  // namespace gradkern::detail::spd::device
