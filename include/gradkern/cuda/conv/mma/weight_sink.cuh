// The last step of the weight gradient: finds the weight that each total of `add_shares` belongs
// to, repairs the total, and gives it to the epilogue.
#pragma once

#include "gradkern/cuda/conv/epilogue.cuh"
#include "gradkern/cuda/conv/mma/transposed_reader.cuh"
#include "gradkern/cuda/conv/repair.cuh"
#include "gradkern/cuda/conv/shares.cuh"

namespace gradkern::detail::gpu::mma {

/// A sink of `add_shares`, for sums in the order of `partial_sums`.
template <class T>
struct weight_sink {
  using sum = accumulator_t<T>;
  static constexpr int lanes = 4;
  static constexpr combine_order order = combine_order::pairwise;

  /// More threads split a sum's shares as long as the weights alone would leave the GPU idle.
  static int choose_ways(const share_table<sum>& table, int multiprocessors) {
    int count = 1;
    while (count < 64 && 8 * count <= table.shares &&
           table.size / lanes * count < 1024 * multiprocessors)
      count *= 2;
    return count;
  }

  /// What a thread's `lanes` slots have in common: all but the channel of x.
  struct row {
    index_t group, y_channel;  // the channel counts over all groups
    index_t tap[3];
    int first_slot;
    bool exists;
  };
  /// One of those slots. `tap` is the tap along the width that the `channel_fold` made a channel.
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

  __device__ __forceinline__ column column_of(const row& own, int lane) const {
    int x = transposed_reader<T>::channel_in(own.first_slot + lane);
    const bool exists = own.exists && x < x_channels;
    const int real = real_x_channels.peel(x);
    return {real, x, exists};
  }

  /// Out of line, because it seldom runs and is needed `lanes` times.
  __device__ __noinline__ sum repair(sum total, index_t first, int lane) const {
    return repaired(inputs, total, first, [&](index_t slot) {
      const row r = row_of(slot);
      const column c = column_of(r, lane);
      return weight_result{c.exists,
                           r.y_channel,
                           r.group * real_x_channels.value() + c.x_channel,
                           {r.tap[0], r.tap[1], r.tap[2] + c.tap}};
    });
  }

  __device__ __forceinline__ void write(packet<sum, lanes> totals, index_t first, bool owns) const {
    if (__any_sync(whole_warp, owns && !isfinite(totals[0] + totals[1] + totals[2] + totals[3]))) {
#pragma unroll
      for (int i = 0; i < lanes; ++i) totals[i] = repair(owns ? totals[i] : 0, first, i);
    }
    if (!owns) return;
    const row r = row_of(first);
    T* const start = dw.at(r.y_channel, 0, r.tap[0], r.tap[1], r.tap[2]);
#pragma unroll
    for (int i = 0; i < lanes; ++i) {
      const column c = column_of(r, i);
      if (!c.exists) continue;
      epilogue.write_gradient(start + (c.x_channel * dw.strides[1] + c.tap * dw.strides[4]),
                              r.y_channel, totals[i]);
    }
  }

  weight_inputs<T> inputs;
  strided<T> dw;
  device_epilogue<T> epilogue;
  divisor x_slots, kernel[3], y_slots;  // the digits of a slot's number
  divisor real_x_channels;              // before the `channel_fold`
  int x_channels = 0, y_channels = 0;   // of one group, after it
  int ways = 1;
};

}  // namespace gradkern::detail::gpu::mma
