// Adds up the shares of a weight gradient.
#pragma once

#include "gradkern/cuda/conv/direct_sum.cuh"
#include "gradkern/cuda/conv/mma/transposed_reader.cuh"

namespace gradkern::detail::gpu::mma {

inline constexpr int total_threads = 256;
inline constexpr int total_slots = 4;  // that a thread adds up

/// How many threads add up the same slots: more, while few weights would leave the GPU idle.
inline int total_ways(index_t share_size, index_t shares, int multiprocessors) {
  int ways = 1;
  while (ways < 64 && 8 * ways <= shares &&
         share_size / total_slots * ways < 1024 * multiprocessors)
    ways *= 2;
  return ways;
}

template <class T>
struct weight_total {
  /// The weights that `total_slots` slots share all but x's channel of.
  struct row {
    index_t group, y_channel;  // the channel counts over all groups
    index_t tap[3];
    int first_slot;
    bool exists;
  };
  struct column {
    int x_channel, tap;
    bool exists;
  };

  __device__ __forceinline__ row row_of(index_t slot) const {
    row found{};
    found.first_slot = static_cast<int>(x_slots.peel(slot));
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) found.tap[axis] = kernel[axis].peel(slot);
    const int y = transposed_reader<T>::channel_in(static_cast<int>(y_slots.peel(slot)));
    found.exists = y < y_channels;
    found.group = slot;
    found.y_channel = slot * y_channels + y;
    return found;
  }

  __device__ __forceinline__ column column_of(const row& own, int offset) const {
    int x = transposed_reader<T>::channel_in(own.first_slot + offset);
    const bool exists = own.exists && x < x_channels;
    const int real = real_x_channels.peel(x);
    return {real, x, exists};
  }

  /// The warp computes again each sum that is not finite.
  __device__ __noinline__ accumulator_t<T> repaired(accumulator_t<T> sum, index_t i,
                                                    int offset) const {
    const int lane = thread_index() % warp_size;
    for (unsigned bad = __ballot_sync(whole_warp, !isfinite(sum)); bad != 0; bad &= bad - 1) {
      const int owner = __ffs(static_cast<int>(bad)) - 1;
      const row r = row_of(__shfl_sync(whole_warp, i, owner));
      const column c = column_of(r, offset);
      if (!c.exists) continue;
      const auto direct =
          inputs.direct_sum(r.y_channel, r.group * real_x_channels.value() + c.x_channel,
                            {r.tap[0], r.tap[1], r.tap[2] + c.tap});
      if (lane == owner) sum = direct;
    }
    return sum;
  }

  weight_inputs<T> inputs;
  strided<T> dw;
  const accumulator_t<T>* sums = nullptr;
  index_t shares = 0, share_size = 0;
  divisor x_slots, kernel[3], y_slots;  // the digits of a slot's number
  divisor real_x_channels;
  int x_channels = 0, y_channels = 0;
  bool accumulate = false;
  int ways = 1;
};

template <class T>
__global__ void __launch_bounds__(total_threads, 4)
    add_weight_shares(const __grid_constant__ weight_total<T> job) {
  using slots = packet<accumulator_t<T>, total_slots>;
  __shared__ slots of_thread[total_threads];
  const int width = total_threads / job.ways;
  const index_t first = (index_t{blockIdx.x} * width + thread_index() % width) * total_slots;
  slots sums{};
  const auto add = [&](const slots& more) {
#pragma unroll
    for (int i = 0; i < total_slots; ++i) sums[i] += more[i];
  };
  const index_t shares = first < job.share_size ? job.shares : 0;
#pragma unroll 8
  for (index_t i = thread_index() / width; i < shares; i += job.ways) {
    add(load_packet<total_slots>(job.sums + i * job.share_size + first));
  }
  for (int half = total_threads / 2; half >= width; half /= 2) {
    if (thread_index() >= half && thread_index() < 2 * half) of_thread[thread_index()] = sums;
    __syncthreads();
    if (thread_index() < half) add(of_thread[thread_index() + half]);
  }

  const bool owns = thread_index() < width && first < job.share_size;
  if (__any_sync(whole_warp, owns && !isfinite(sums[0] + sums[1] + sums[2] + sums[3]))) {
#pragma unroll
    for (int i = 0; i < total_slots; ++i) sums[i] = job.repaired(owns ? sums[i] : 0, first, i);
  }
  if (!owns) return;
  const auto row = job.row_of(first);
  T* const start = job.dw.at(row.y_channel, 0, row.tap[0], row.tap[1], row.tap[2]);
#pragma unroll
  for (int i = 0; i < total_slots; ++i) {
    const auto column = job.column_of(row, i);
    if (!column.exists) continue;
    T& out = start[column.x_channel * job.dw.strides[1] + column.tap * job.dw.strides[4]];
    out = narrow<T>(job.accumulate ? sums[i] + widen(out) : sums[i]);
  }
}

}  // namespace gradkern::detail::gpu::mma
