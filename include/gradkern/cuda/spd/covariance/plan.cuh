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

  __device__ const T* first_of(index_t trial) const {
    return static_cast<const T*>(x.data) + x.offsets(trial);
  }
  __device__ samples_view samples_of(index_t trial, index_t first) const {
    return {first_of(trial) + first * x.col_stride, x.row_stride, x.col_stride,
            channel_centres + trial * channels, scales[trial]};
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
  __device__ group_matrix slopes_of(index_t trial) const {
    return {slopes + trial * channels * channels, channels, channels};
  }

  __device__ double weight(index_t trial, int channel) const {
    return variances != nullptr ? rule.weight(variances[trial * channels + channel]) : 1;
  }

  index_t trials;
  int channels;
  index_t samples;
  shrinkage_rule rule;
  bool centres;
  double correction;  ///< for an unbiased estimate
  batch_array x, y, amounts, dy, dx;
  status_view status;

  channel_centre* channel_centres = nullptr;
  double* scales = nullptr;  ///< 1 / unit, or NaN for a trial that is not finite
  double* energies = nullptr;
  // Of each channel, only where an energy's weights depend on its variance.
  real* variances = nullptr;
  real* channel_fourths = nullptr;
  chunked_sums moments{};
  // A sample's gradient is unit * (slopes z + cubic * weight * (energy z - third moment)).
  real* slopes = nullptr;
  double* cubics = nullptr;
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
                          p.correction(),
                          on_device(p.x, entry_kind::matrix),
                          on_device(p.y, entry_kind::matrix),
                          on_device(p.amounts, entry_kind::number),
                          on_device(p.dy, entry_kind::matrix),
                          on_device(p.dx, entry_kind::matrix),
                          p.params.status};
  plan.moments = {plan.trials, 1, index_t{plan.side()} * plan.side()};
  if (p.y || plan.rule.estimated) {
    plan.moments.chunks =
        chunks_for(plan.trials, p.samples / sample_run, plan.lower_tiles() * warp_size);
  }
  return plan;
}

}  // namespace gradkern::detail::spd::device
