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
  static constexpr int thread_slots = 4;      // neighbouring slots that one thread adds
  static constexpr int lanes = thread_slots;  // the name that `add_shares` knows them by
  static constexpr combine_order order = combine_order::pairwise;

  /// What a thread's slots have in common: all but the channel of x.
  struct common_index {
    index_t group, y_channel;  // the channel counts over all groups
    index_t tap[3];
    int first_slot;
    bool exists;
  };
  /// One of those slots. `tap` is the tap along the width that the `channel_fold` made a channel.
  struct x_index {
    int x_channel, tap;
    bool exists;
  };

  __device__ __forceinline__ common_index common_index_of(index_t slot) const {
    common_index found{};
    found.first_slot = static_cast<int>(x_slots.peel(slot));
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) found.tap[axis] = kernel[axis].peel(slot);
    const int y = transposed_reader<T>::channel_in(static_cast<int>(y_slots.peel(slot)));
    found.exists = y < y_channels;
    found.group = slot;
    found.y_channel = slot * y_channels + y;
    return found;
  }

  __device__ __forceinline__ x_index x_index_of(const common_index& own, int nth) const {
    int x = transposed_reader<T>::channel_in(own.first_slot + nth);
    const bool exists = own.exists && x < x_channels;
    const int real = real_x_channels.peel(x);
    return {real, x, exists};
  }

  /// Out of line, because it seldom runs and is needed `thread_slots` times.
  __device__ __noinline__ sum repair(sum total, index_t first, int nth) const {
    return repaired(inputs, total, first, [&](index_t slot) {
      const common_index common = common_index_of(slot);
      const x_index x = x_index_of(common, nth);
      return weight_result{x.exists,
                           common.y_channel,
                           common.group * real_x_channels.value() + x.x_channel,
                           {common.tap[0], common.tap[1], common.tap[2] + x.tap}};
    });
  }

  __device__ __forceinline__ void write(packet<sum, thread_slots> totals, index_t first,
                                        bool owns) const {
    if (__any_sync(whole_warp, owns && !isfinite(totals[0] + totals[1] + totals[2] + totals[3]))) {
#pragma unroll
      for (int i = 0; i < thread_slots; ++i) totals[i] = repair(owns ? totals[i] : 0, first, i);
    }
    if (!owns) return;
    const common_index common = common_index_of(first);
    T* const start = dw.at(common.y_channel, 0, common.tap[0], common.tap[1], common.tap[2]);
#pragma unroll
    for (int i = 0; i < thread_slots; ++i) {
      const x_index x = x_index_of(common, i);
      if (!x.exists) continue;
      epilogue.write_gradient(start + (x.x_channel * dw.strides[1] + x.tap * dw.strides[4]),
                              common.y_channel, totals[i]);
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
