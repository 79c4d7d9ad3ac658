// Sums over a batch, in an order that depends on its shape alone.
//
// The terms of a sum are dealt out to *chunks*, each of which adds its own in order. Then a group
// adds the chunks of each element.
#pragma once

#include <algorithm>

#include "gradkern/core/shape.hpp"
#include "gradkern/cuda/spd/matrix.cuh"

namespace gradkern::detail::spd::device {

/// `count` sums, each of `chunks` arrays of `size` numbers.
struct chunked_sums {
  GRADKERN_HOST_DEVICE index_t elements() const { return count * chunks * size; }
  __device__ real* chunk(index_t sum, index_t c) const { return data + (sum * chunks + c) * size; }
  /// After `add_chunks`.
  __device__ real* total(index_t sum) const { return chunk(sum, 0); }

  index_t count = 0;
  index_t chunks = 1;
  index_t size = 0;
  real* data = nullptr;
};

/// The chunks for `sums` sums of `terms` terms each, if a chunk keeps `threads` threads busy.
inline index_t chunks_for(index_t sums, index_t terms, index_t threads) {
  constexpr index_t busy_threads = index_t{1} << 17;  // no device's own number, so bits are alike
  const index_t wanted = busy_threads / std::max<index_t>(capped_product(sums, threads), 1);
  return std::max<index_t>(std::min(wanted, terms), 1);
}

template <class Sums>
__global__ void add_chunks_kernel(const Sums sums, int group_size) {
  const thread_group group = thread_group::partition(group_size);
  for (index_t k = group.index(); k < sums.count * sums.size; k += group.count()) {
    real* element = sums.total(k / sums.size) + k % sums.size;
    double sum = 0;
    double compensation = 0;
#pragma unroll 8
    for (index_t c = group.rank; c < sums.chunks; c += group.size)
      add_compensated(sum, compensation, element[c * sums.size]);
    sum = group.sum(sum);
    if (group.rank == 0) *element = sum;
  }
}

/// A template, as all that launches is, so that only a program that calls it compiles its kernel.
template <class Sums>
void add_chunks(const gpu::queue& queue, const Sums& sums) {
  if (sums.chunks <= 1) return;
  const int group_size = group_size_for(ceil_div(sums.chunks, 32));
  queue.launch(add_chunks_kernel<Sums>, group_launch(sums.count * sums.size, group_size), sums,
               group_size);
}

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
