// Adds the terms of a broadcast input's gradient to their chunks, a wave of the batch at a time. A
// term's chunk does not depend on the waves.
#pragma once

#include "gradkern/core/shape.hpp"
#include "gradkern/cuda/spd/batching/sums.cuh"

namespace gradkern::detail::spd::device {

/// The entries of a batch that one entry of a broadcast input takes part in: its *terms*.
class term_map {
 public:
  term_map() = default;
  term_map(const shape& all, const shape& own) : rank_(all.rank()) {
    for (int axis = -rank_; axis < 0; ++axis) {
      sizes_[rank_ + axis] = all[axis];
      summed_[rank_ + axis] = -axis > own.rank() || own[axis] == 1;
    }
  }

  /// The entry of the batch that is term number `term` of `position`. It grows with `term`.
  __device__ index_t entry(index_t position, index_t term) const {
    index_t entry = 0;
    index_t step = 1;
    for (int axis = rank_ - 1; axis >= 0; step *= sizes_[axis--]) {
      const index_t digits = summed_[axis] ? term : position;
      const index_t rest = digits / sizes_[axis];
      entry += (digits - rest * sizes_[axis]) * step;
      (summed_[axis] ? term : position) = rest;
    }
    return entry;
  }

  /// The number of terms of `position` that come before entry `end` of the batch.
  __device__ index_t terms_before(index_t position, index_t end) const {
    index_t before = 0;
    index_t all = 1;  // over the axes so far
    for (int axis = rank_ - 1; axis >= 0; --axis) {
      const index_t size = sizes_[axis];
      const index_t digit = axis > 0 ? end % size : end;
      end /= size;
      if (summed_[axis]) {
        before += digit * all;
        all *= size;
      } else {
        if (position % size != digit) before = position % size < digit ? all : 0;
        position /= size;
      }
    }
    return before;
  }

 private:
  int rank_ = 0;
  index_t sizes_[max_rank]{};
  bool summed_[max_rank]{};
};

/// Adds the `terms` of a `wave` of the batch to their chunks. The first wave starts them from 0.
template <class Sums>
__global__ void add_terms_kernel(const Sums sums, const __grid_constant__ term_map map,
                                 const real* terms, interval wave) {
  for (index_t k = gpu::grid_index(); k < sums.elements(); k += gpu::grid_size()) {
    const index_t position = k / sums.size / sums.chunks;
    const index_t first = map.terms_before(position, wave.begin);
    const index_t end = map.terms_before(position, wave.end);
    const index_t chunk = k / sums.size % sums.chunks;
    if (wave.begin > 0 && first == end) continue;
    const real* element = terms + k % sums.size;
    double sum = wave.begin > 0 ? sums.data[k].value : 0.0;
    for (index_t term = chunk + round_up(first - chunk, sums.chunks); term < end;
         term += sums.chunks) {
      sum += element[(map.entry(position, term) - wave.begin) * sums.size];
    }
    sums.data[k] = sum;
  }
}

}  // namespace gradkern::detail::spd::device
