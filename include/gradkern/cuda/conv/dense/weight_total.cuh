// Adds up the shares of a weight gradient.
#pragma once

#include "gradkern/cuda/conv/dense/direct_sum.cuh"
#include "gradkern/cuda/conv/dense/weight_kernel.cuh"

namespace gradkern::detail::gpu {

inline constexpr int total_warps = 8;

template <class T>
struct weight_total {
  weight_inputs<T> inputs;
  strided<T> dw;
  partial_sums<accumulator_t<T>> sums;
  index_t shares = 0;
  index_t count = 0;
  divisor x_channels, kernel[3], y_channels;
  bool width_is_folded = false;
  bool accumulate = false;
  int ways = 1;  // the warps that work on the same 32 weights, a divisor of `total_warps`
};

template <class T>
__global__ void __launch_bounds__(total_warps* warp_size)
    add_weight_shares(const __grid_constant__ weight_total<T> job) {
  using S = accumulator_t<T>;
  __shared__ S of_warp[total_warps][warp_size];
  const int lane = thread_index() % warp_size;
  const int warp = thread_index() / warp_size;
  const index_t own = (index_t{blockIdx.x} * total_warps + warp) / job.ways * warp_size + lane;

  struct weight {
    index_t group, y, x, tap[3];
  };
  const auto weight_at = [&](index_t i) {
    weight found{};
    found.x = job.x_channels.peel(i);
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) found.tap[axis] = job.kernel[axis].peel(i);
    found.y = job.y_channels.peel(i);
    found.group = i;
    return found;
  };
  const weight w = weight_at(own);

  S sum = 0;
  if (own < job.count) {
    const index_t row = w.tap[0] * job.kernel[1].value() + w.tap[1];
    const index_t tap = job.width_is_folded ? row : row * job.kernel[2].value() + w.tap[2];
    const index_t x = w.x + (job.width_is_folded ? w.tap[2] * job.x_channels.value() : 0);
    const S* const first =
        job.sums.at(0, w.group, transposed_reader<T>::slot(static_cast<int>(w.y)),
                    static_cast<int>(tap), transposed_reader<T>::slot(static_cast<int>(x)));
#pragma unroll 8
    for (index_t i = warp % job.ways; i < job.shares; i += job.ways)
      sum += first[i * job.sums.share_size()];
  }
  of_warp[warp][lane] = sum;
  __syncthreads();
  if (warp % job.ways != 0) return;
  for (int way = 1; way < job.ways; ++way) sum += of_warp[warp + way][lane];

  for (unsigned bad = __ballot_sync(whole_warp, !isfinite(sum)); bad != 0; bad &= bad - 1) {
    const int owner = __ffs(static_cast<int>(bad)) - 1;
    const weight v = weight_at(own - lane + owner);
    const S direct = job.inputs.direct_sum(v.group * job.y_channels.value() + v.y,
                                           v.group * job.x_channels.value() + v.x, v.tap);
    if (lane == owner) sum = direct;
  }
  if (own >= job.count) return;
  T& out = *job.dw.at(w.group * job.y_channels.value() + w.y, w.x, w.tap[0], w.tap[1], w.tap[2]);
  out = narrow<T>(job.accumulate ? sum + widen(out) : sum);
}

}  // namespace gradkern::detail::gpu
