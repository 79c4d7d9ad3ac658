// A weight gradient in two stages: each block sums its share of the positions, and a second kernel
// adds the shares. Both go in a fixed order.
#pragma once

#include "gradkern/cuda/conv/depthwise/axes.cuh"
#include "gradkern/cuda/reduce.cuh"

namespace gradkern::detail::gpu::depthwise {

/// A block of whole warps sums `count` runs of `length` values that lie `step` apart. Run `i`
/// starts at `first(i)`, and its sum goes to `put(i, sum)`.
template <class First, class Put>
__device__ __forceinline__ void sum_runs(int count, int length, int step, const First& first,
                                         const Put& put) {
  int halvings = 0;  // of a run among lanes, while there are lanes to spare
  while (halvings < 5 && count << (halvings + 1) <= block_size()) ++halvings;
  const int lanes = 1 << halvings;
  const int lane = thread_index() & (lanes - 1);
  for (int start = 0; start < count; start += block_size() >> halvings) {
    const int i = start + (thread_index() >> halvings);
    const auto* run = first(min(i, count - 1));
    std::remove_cvref_t<decltype(*run)> sum = 0;
    for (int k = lane; k < length; k += lanes) sum += run[k * step];
    sum = warp_reduce(sum, add{}, lanes);
    if (lane == 0 && i < count) put(i, sum);
  }
}

/// Where blocks leave their sums: in scratch memory, or in dw itself if there is only one share.
template <class T>
struct gradient_sink {
  using A = accumulator_t<T>;

  column_view<T> dw;
  bool accumulates;
  int shares, size;
  A* partial;  // [shares, size]

  __device__ __forceinline__ void finish(const column_index& c, int tap, A sum) const {
    T* weight = dw.at(c, tap);
    *weight = narrow<T>(accumulates ? sum + widen(*weight) : sum);
  }

  /// Drops a sum for a weight that does not exist.
  __device__ __forceinline__ void put(int share, const column_index& c, int tap, A sum) const {
    const column_index& all = dw.sizes;
    if (!c.is_below(all) || tap >= dw.rows) return;
    if (shares == 1) return finish(c, tap, sum);
    const int column =
        (((c.group * all.member + c.member) * all.n + c.n) * all.a + c.a) * all.b + c.b;
    partial[index_t{share} * size + column * dw.rows + tap] = sum;
  }
};

inline constexpr int share_warps = 8;

/// A lane takes a weight, and each warp some of its shares.
template <class T>
__global__ void __launch_bounds__(share_warps* warp_size)
    add_shares(const __grid_constant__ gradient_sink<T> sink) {
  using A = accumulator_t<T>;
  __shared__ A of_warp[share_warps][warp_size];
  const int lane = thread_index() % warp_size;
  const int warp = thread_index() / warp_size;
  int i = static_cast<int>(blockIdx.x) * warp_size + lane;
  A sum = 0;
  if (i < sink.size) {
#pragma unroll 4
    for (int share = warp; share < sink.shares; share += share_warps)
      sum += sink.partial[index_t{share} * sink.size + i];
  }
  of_warp[warp][lane] = sum;
  __syncthreads();
  if (warp > 0 || i >= sink.size) return;
  for (int other = 1; other < share_warps; ++other) sum += of_warp[other][lane];
  const auto peel = [&](int size) {
    const int digit = i % size;
    i /= size;
    return digit;
  };
  const int tap = peel(sink.dw.rows);
  column_index c;
  c.b = peel(sink.dw.sizes.b);
  c.a = peel(sink.dw.sizes.a);
  c.n = peel(sink.dw.sizes.n);
  c.member = peel(sink.dw.sizes.member);
  c.group = i;
  sink.finish(c, tap, sum);
}

/// Calls `launch(queue, sink)` for the first stage, and then runs the second.
template <class T, class Launch>
void sum_in_shares(const cuda& on, const conv_weight_problem<T>& problem, const column_view<T>& dw,
                   int shares, const Launch& launch) {
  const index_t size = problem.dw.size();
  scratch_layout layout;
  const auto partial = layout.reserve<accumulator_t<T>>(shares > 1 ? shares * size : 0);
  enqueue(problem.operation, on, layout, [&](const queue& q) {
    const gradient_sink<T> sink{dw, problem.accumulate, shares, static_cast<int>(size), q(partial)};
    launch(q, sink);
    if (shares == 1) return;
    q.launch(add_shares<T>, {ceil_div(size, warp_size), share_warps * warp_size}, sink);
  });
}

}  // namespace gradkern::detail::gpu::depthwise
