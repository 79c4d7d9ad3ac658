// The unit in which the tiled kernels hand their results to a sink, and its place in a tensor.
#pragma once

#include <cstddef>

#include "gradkern/cpu/pool/windows.hpp"

namespace gradkern::detail::pooling {

/// The offset from an element of `v` to the one to prefetch: in the next plane if there is one, and
/// else two rows or one channel on. A tile's runs are too short for the hardware prefetcher.
template <class T>
index_t prefetch_distance(const volume<T>& v, std::size_t lane_axis) {
  if (v.sizes[2] > 1) return v.strides[2];
  return lane_axis == channel_axis ? 2 * v.strides[3] : v.strides[1];
}

/// `length` vectors of outputs, each `h_step` rows and `w_step` columns after the one before. A
/// vector holds `count` neighbours along `lane_axis`.
struct output_run {
  index_t n, c, d, h, w;  // the output in the first lane of the first vector
  std::size_t lane_axis;
  index_t count;
  index_t length;
  index_t h_step, w_step;
};

/// Where an `output_run` lies in a tensor with the shape of y.
template <class T>
struct run_cursor {
  GRADKERN_INLINE run_cursor(const volume<T>& v, const output_run& run)
      : first(&v(run.n, run.c, run.d, run.h, run.w)),
        step(run.h_step * v.strides[3] + run.w_step * v.strides[4]),
        lane_step(v.strides[run.lane_axis]),
        prefetch_offset(prefetch_distance(v, run.lane_axis)) {}

  /// Prefetches what a later run will touch in the place of vector `i`.
  GRADKERN_INLINE void prefetch(index_t i) const {
    __builtin_prefetch(first + i * step + prefetch_offset);
  }
  GRADKERN_INLINE T* at(index_t i) const {
    prefetch(i);
    return first + i * step;
  }

  T* first;
  index_t step, lane_step, prefetch_offset;
};

}  // namespace gradkern::detail::pooling
