// Moves *runs* of neighbouring channels between a tensor and a thread's registers.
#pragma once

#include "gradkern/cuda/conv/fused_steps.cuh"

namespace gradkern::detail::gpu {

/// Rounds `Run` values, and stores them at an address that is aligned to them all, or to 16 bytes.
template <int Run, class T>
__device__ __forceinline__ void store_run(T* to, const accumulator_t<T>* values) {
  constexpr int lanes = Run < packet_size<T> ? Run : packet_size<T>;
#pragma unroll
  for (int first = 0; first < Run; first += lanes) {
    accumulator_t<T> part[lanes];
#pragma unroll
    for (int i = 0; i < lanes; ++i) part[i] = values[first + i];
    store_rounded(to + first, part);
  }
}

/// One run at each of `Rows` positions, in tensors that share their strides. Values are [row,
/// channel].
template <class T, int Rows, int Run>
struct channel_runs {
  using sum = accumulator_t<T>;

  /// Cells that do not exist give zero.
  __device__ __forceinline__ void load(const T* tensor, sum (&values)[Rows * Run]) const {
    if (in_packets) {
      constexpr int part = Run < packet_size<T> ? Run : packet_size<T>;
      raw_packet<T, part> held[Rows * Run / part];
#pragma unroll
      for (int i = 0; i < Rows * Run; i += part) {
        if (lanes[i / Run] > 0) held[i / part].load(tensor + offsets[i / Run] + i % Run);
      }
#pragma unroll
      for (int i = 0; i < Rows * Run; ++i) values[i] = held[i / part][i % part];
      return;
    }
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      const T* cell = tensor + offsets[row];
#pragma unroll
      for (int i = 0; i < Run; ++i, cell = advanced(cell, stride))
        values[row * Run + i] = i < lanes[row] ? widen(*cell) : 0;
    }
  }

  __device__ __forceinline__ void store(T* tensor, const sum (&values)[Rows * Run]) const {
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
      T* cell = tensor + offsets[row];
      if (in_packets) {
        if (lanes[row] > 0) store_run<Run>(cell, values + row * Run);
        continue;
      }
#pragma unroll
      for (int i = 0; i < Run; ++i, cell = advanced(cell, stride)) {
        if (i < lanes[row]) *cell = narrow<T>(values[row * Run + i]);
      }
    }
  }

  __device__ __forceinline__ void add(const T* tensor, sum (&values)[Rows * Run]) const {
    sum added[Rows * Run];
    load(tensor, added);
#pragma unroll
    for (int i = 0; i < Rows * Run; ++i) values[i] += added[i];
  }

  /// Runs the epilogue on sums that have their bias, and stores the results.
  __device__ __forceinline__ void finish(const fused_epilogue<T>& epilogue, T* target,
                                         sum (&values)[Rows * Run]) const {
    epilogue.apply(
        values, [&](const T* tensor, auto& to) { load(tensor, to); },
        [&](T* tensor, const auto& from) { store(tensor, from); });
    store(target, values);
  }

  bool in_packets;
  index_t stride;  // of the channels
  index_t offsets[Rows];
  int lanes[Rows];  // how many exist
};

}  // namespace gradkern::detail::gpu
