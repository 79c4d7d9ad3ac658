// The totals of a part of one channel's cells, which a block leaves for joins.cuh.
#pragma once

#include "gradkern/cuda/index.cuh"

namespace gradkern::detail::gpu::norms {

/// The moments of `count` cells, in a form that does not cancel. The default has no cells.
template <class S>
struct alignas(4 * sizeof(S)) part_moments {
  __device__ __forceinline__ double mean() const { return double{origin} + offset; }

  S count = 0;
  S origin = 0;   // any one of the cells
  S offset = 0;   // their mean, less the origin
  S squares = 0;  // the sum of their squared deviations from their mean
};

/// Sums of deviations from `origin`, which must be one of the cells, or as near to their mean.
/// Threads with one origin may add up their sums. The variance loses up to a rounding for each cell
/// if the origin is an outlier, so take no more than a few thousand cells.
template <class S>
struct deviation_sums {
  __device__ __forceinline__ void add(S cell) {
    const S deviation = cell - origin;
    sum += deviation;
    squares += deviation * deviation;
  }

  __device__ __forceinline__ part_moments<S> moments(S count) const {
    if (count == 0) return {};
    const S offset = sum / count;
    return {count, origin, offset, squares - sum * offset};
  }

  S origin = 0, sum = 0, squares = 0;
};

/// The sums of dz and of dz (x - center), with the center of the channel's `affine_terms`.
template <class S>
struct alignas(2 * sizeof(S)) part_sums {
  __device__ __forceinline__ void add(S dz, S centered) {
    plain += dz;
    weighted += dz * centered;
  }

  S plain = 0, weighted = 0;
};

/// Some parts for each sample and channel, in scratch memory. A kernel must write them all.
template <class Part>
struct part_table {
  __device__ __forceinline__ Part& at(index_t sample, index_t channel, index_t part) const {
    return data[sample * sample_stride + channel * channel_stride + part];
  }

  Part* data = nullptr;
  index_t sample_stride = 0, channel_stride = 0;
};

}  // namespace gradkern::detail::gpu::norms
