// Sums over a batch, in an order that depends on its shape alone, and so with the same bits on
// every run.
//
// The terms of a sum are dealt out to *chunks*, each of which adds its own in order. Then a thread
// group adds the chunks of each element.
#pragma once

#include <algorithm>

#include "gradkern/cuda/spd/linalg/matrix.cuh"

namespace gradkern::detail::spd::device {

/// `count` sums, each of `chunks` arrays of `size` numbers.
struct chunked_sums {
  GRADKERN_HOST_DEVICE index_t elements() const { return count * chunks * size; }
  __device__ real* chunk(index_t sum, index_t c) const { return data + (sum * chunks + c) * size; }
  /// Where a sum lies after `add_chunks`.
  __device__ real* total(index_t sum) const { return chunk(sum, 0); }

  index_t count = 0;
  index_t chunks = 1;
  index_t size = 0;
  real* data = nullptr;
};

/// How many chunks each of `sums` sums of `terms` terms should have to fill a GPU, if a chunk keeps
/// `threads` threads busy.
inline index_t chunks_for(index_t sums, index_t terms, index_t threads) {
  // This is a constant, and not a property of the device, so that all devices sum in one order.
  constexpr index_t busy_threads = index_t{1} << 17;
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

/// Adds the chunks of each sum into its first. Like everything here that launches a kernel, it is a
/// template, so that only a program that calls it compiles that kernel.
template <class Sums>
void add_chunks(const gpu::queue& queue, const Sums& sums) {
  if (sums.chunks <= 1) return;
  const int group_size = group_size_for(ceil_div(sums.chunks, 32));
  queue.launch(add_chunks_kernel<Sums>, group_launch(sums.count * sums.size, group_size), sums,
               group_size);
}

}  // namespace gradkern::detail::spd::device
