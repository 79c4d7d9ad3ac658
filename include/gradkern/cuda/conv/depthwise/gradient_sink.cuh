// How a depthwise weight gradient gets from the threads' sums to dw. A block adds its threads' sums
// into one share, and `add_shares` adds the blocks' shares. Both orders are fixed by the shapes,
// the strides, the alignment and the device. The shares are this engine's only scratch memory.
#pragma once

#include "gradkern/cuda/conv/depthwise/axes.cuh"
#include "gradkern/cuda/conv/epilogue.cuh"
#include "gradkern/cuda/conv/shares.cuh"
#include "gradkern/cuda/reduce.cuh"

namespace gradkern::detail::gpu::depthwise {

/// A block of whole warps sums `count` sequences of `length` values that lie `step` apart. Sequence
/// `i` starts at `first(i)`, and its sum goes to `put(i, sum)`.
template <class First, class Put>
__device__ __forceinline__ void sum_sequences(int count, int length, int step, const First& first,
                                              const Put& put) {
  int halvings = 0;  // spare lanes split each sequence, up to a warp for one
  while (halvings < 5 && count << (halvings + 1) <= block_size()) ++halvings;
  const int lanes = 1 << halvings;
  const int lane = thread_index() & (lanes - 1);
  for (int start = 0; start < count; start += block_size() >> halvings) {
    const int i = start + (thread_index() >> halvings);
    const auto* sequence = first(min(i, count - 1));
    std::remove_cvref_t<decltype(*sequence)> sum = 0;
    for (int k = lane; k < length; k += lanes) sum += sequence[k * step];
    sum = warp_reduce(sum, add{}, lanes);
    if (lane == 0 && i < count) put(i, sum);
  }
}

/// Where blocks leave their sums: in scratch memory, or straight in dw if there is only one share.
/// It is also the sink of `add_shares`.
template <class T>
struct gradient_sink {
  using sum = accumulator_t<T>;
  static constexpr int lanes = 1, ways = 8;
  static constexpr combine_order order = combine_order::sequential;

  column_view<T> dw;
  device_epilogue<T> epilogue;
  int shares, size;
  sum* partial;  // [shares, size]

  /// Takes a block's sum for one weight. It drops the sum if the weight lies in a tile's overhang.
  __device__ __forceinline__ void put(int share, const column_index& c, int tap, sum value) const {
    const column_index& all = dw.sizes;
    if (!c.is_below(all) || tap >= dw.rows) return;
    if (shares == 1) return write_weight(c, tap, value);
    const int column =
        (((c.group * all.member + c.member) * all.n + c.n) * all.a + c.a) * all.b + c.b;
    partial[index_t{share} * size + column * dw.rows + tap] = value;
  }

  /// Takes the total of `add_shares` for the weight that `put` gave this `number`.
  __device__ __forceinline__ void write(const packet<sum, lanes>& total, index_t number,
                                        bool owns) const {
    if (!owns) return;
    int rest = static_cast<int>(number);
    const auto peel = [&](int radix) {
      const int digit = rest % radix;
      rest /= radix;
      return digit;
    };
    const int tap = peel(dw.rows);
    column_index c;
    c.b = peel(dw.sizes.b);
    c.a = peel(dw.sizes.a);
    c.n = peel(dw.sizes.n);
    c.member = peel(dw.sizes.member);
    c.group = rest;
    write_weight(c, tap, total[0]);
  }

  __device__ __forceinline__ void write_weight(const column_index& c, int tap, sum total) const {
    epilogue.write_gradient(dw.at(c, tap), c.group * dw.sizes.member + c.member, total);
  }
};

/// Calls `launch(queue, sink)` to launch the kernel that sums the shares, and then adds them.
template <class T, class Launch>
void sum_in_shares(const cuda& on, const conv_weight_problem<T>& problem, const column_view<T>& dw,
                   int shares, const Launch& launch) {
  const index_t size = problem.dw.size();
  scratch_layout layout;
  const auto partial = layout.reserve<accumulator_t<T>>(shares > 1 ? shares * size : 0);
  enqueue(problem.operation, on, layout, [&](const queue& q) {
    const gradient_sink<T> sink{dw, device_epilogue<T>(problem), shares, static_cast<int>(size),
                                q(partial)};
    launch(q, sink);
    if (shares > 1) launch_add_shares(q, {q(partial), shares, size}, sink);
  });
}

}  // namespace gradkern::detail::gpu::depthwise
