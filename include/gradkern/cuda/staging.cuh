// Copies runs of neighbouring elements to and from shared memory in packets, however they are
// aligned. The copy in shared memory is given the same misalignment as the run in global memory, so
// only the two ends move as single elements.
#pragma once

#include <cstdint>

#include "gradkern/cuda/element.cuh"

namespace gradkern::detail::gpu {

/// The elements between `cell` and the start of its aligned packet.
template <class T>
GRADKERN_HOST_DEVICE int misalignment(const T* cell) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(cell) % sizeof(packet<T>) / sizeof(T));
}

/// The most aligned packets that a run of `count` elements can touch.
template <class T>
GRADKERN_HOST_DEVICE constexpr int packets_touched(int count) {
  return (count + 2 * packet_size<T> - 2) / packet_size<T>;
}

enum class toward { shared, global };

/// Copies the part of a run of `count` elements that lies in the `number`th aligned packet that the
/// run touches. Copies toward shared memory are asynchronous, and end with `finish_staging`.
template <toward Way, class T>
__device__ __forceinline__ void stage_packet(T* to, const T* from, int count, int number) {
  constexpr int size = packet_size<T>;
  const int first = number * size - misalignment(Way == toward::shared ? from : to);
  if (first < 0 || first + size > count) {
#pragma unroll 1
    for (int i = max(first, 0); i < min(first + size, count); ++i) to[i] = from[i];
  } else if constexpr (Way == toward::shared) {
    copy_async<sizeof(packet<T>)>(to + first, from + first);
  } else {
    store_words(to + first, load_packet<4>(reinterpret_cast<const unsigned*>(from + first)).values);
  }
}

__device__ __forceinline__ void finish_staging() {
  commit_copies();
  await_copies<0>();
  __syncthreads();
}

}  // namespace gradkern::detail::gpu
