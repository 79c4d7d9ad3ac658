// Adds up the shares of a weight gradient.
#pragma once

#include "gradkern/cuda/conv/dense/direct_sum.cuh"
#include "gradkern/cuda/conv/dense/weight_kernel.cuh"

namespace gradkern::detail::gpu {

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
  struct weight {
    index_t y_channel, x_channel;  // of dw
    index_t group;
    index_t tap[3];
    bool exists;
  };

  /// The weight whose sum is in slot `i` of a share.
  __device__ __forceinline__ weight weight_in(index_t i, int offset) const {
    weight found{};
    int x = transposed_reader<T>::channel_in(static_cast<int>(x_slots.peel(i)) + offset);
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) found.tap[axis] = kernel[axis].peel(i);
    const int y = transposed_reader<T>::channel_in(static_cast<int>(y_slots.peel(i)));
    found.exists = x < x_channels && y < y_channels;
    found.x_channel = real_x_channels.peel(x);
    found.tap[2] += x;
    found.group = i;
    found.y_channel = i * y_channels + y;
    return found;
  }

  /// The warp computes again each sum that is not finite.
  __device__ __noinline__ accumulator_t<T> repaired(accumulator_t<T> sum, index_t i,
                                                    int offset) const {
    const int lane = thread_index() % warp_size;
    for (unsigned bad = __ballot_sync(whole_warp, !isfinite(sum)); bad != 0; bad &= bad - 1) {
      const int owner = __ffs(static_cast<int>(bad)) - 1;
      const weight w = weight_in(__shfl_sync(whole_warp, i, owner), offset);
      if (!w.exists) continue;
      const auto direct =
          inputs.direct_sum(w.y_channel, w.group * real_x_channels.value() + w.x_channel, w.tap);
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
#pragma unroll 4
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
#pragma unroll
  for (int i = 0; i < total_slots; ++i) {
    const auto w = job.weight_in(first, i);
    if (!w.exists) continue;
    T& out = *job.dw.at(w.y_channel, w.x_channel, w.tap[0], w.tap[1], w.tap[2]);
    out = narrow<T>(job.accumulate ? sums[i] + widen(out) : sums[i]);
  }
}

}  // namespace gradkern::detail::gpu
