// Split-K for the data pass. A layer with few positions and many channels has too few boxes to fill
// the GPU. So several blocks each sum a *slice* of the source channels, and whichever ends last
// adds the slices. It adds them by their numbers, so the order in which the blocks end does not
// show.
#pragma once

#include "gradkern/cuda/index.cuh"

namespace gradkern::detail::gpu::mma {

template <class S>
struct split_k {
  /// Copies this block's sums from `own`, in shared memory, to scratch. The blocks that sum the
  /// same targets form one *owner*. The last of them to arrive gets the totals in `own`, and
  /// returns true. It sets `finite` to false if a total may not be finite.
  __device__ __noinline__ bool join(S* own, bool& finite) const {
    const int owner = count.quotient(static_cast<int>(blockIdx.x));
    const int first = packet_size<S> * thread_index();
    const int step = packet_size<S> * block_size();
    __syncthreads();
    for (int i = first; i < size; i += step) {
      store_packet(sums + index_t{blockIdx.x} * size + i, load_packet<packet_size<S>>(own + i));
    }
    __threadfence();
    __syncthreads();
    const bool last = thread_index() == 0 && atomicAdd(arrived + owner, 1U) == count.value() - 1;
    if (!__syncthreads_or(last)) return false;
    __threadfence();

    S probe = 0;
#pragma unroll 2
    for (int i = first; i < size; i += step) {
      packet<S> total{};
#pragma unroll 4
      for (index_t slice = owner * count.value(); slice < (owner + 1) * count.value(); ++slice) {
        total += load_packet<packet_size<S>>(sums + slice * size + i);
      }
      // The padding between positions holds no sums.
      if (i % pitch < channels) {
        for (int j = 0; j < packet_size<S>; ++j) probe += total[j];
      }
      store_packet(own + i, total);
    }
    finite = isfinite(probe);
    return true;
  }

  divisor count;
  int channels = 0, pitch = 0, size = 0;  // of a block's sums
  S* sums = nullptr;
  unsigned* arrived = nullptr;  // counts the finished slices of each owner, from zero
};

}  // namespace gradkern::detail::gpu::mma
