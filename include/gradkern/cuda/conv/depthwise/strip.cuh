// Helpers for a strip of rows in registers, which both families of kernels use.
#pragma once

#include "gradkern/cuda/conv/depthwise/axes.cuh"
#include "gradkern/cuda/conv/masked_rows.cuh"

namespace gradkern::detail::gpu::depthwise {

/// Calls `use` with `min(count, Max)` as a constant, for a positive `count`. Registers must be
/// indexed at compile time, and padding the kernel to a fixed length with zeros would spread a NaN
/// too far.
template <int Max, int Count = 1, class Use>
__device__ __forceinline__ void with_taps(int count, const Use& use) {
  if constexpr (Count == Max) {
    use(std::integral_constant<int, Count>{});
  } else if (count == Count) {
    use(std::integral_constant<int, Count>{});
  } else {
    with_taps<Max, Count + 1>(count, use);
  }
}

/// The range of `i` for which row `first + i * step` lies inside a tensor of `rows` rows.
struct valid_rows {
  int begin, end;

  __device__ __forceinline__ valid_rows(int first, const divisor& step, int rows)
      : begin(steps_below(-first, step)), end(steps_below(rows - first, step)) {}

  /// Bit `k` of the result says whether `from + k` is in the range, for `k` below 31.
  __device__ __forceinline__ unsigned mask(int from = 0) const {
    const auto below = [&](int i) { return (1U << min(max(i - from, 0), 31)) - 1; };
    return below(end) & ~below(begin);
  }
};

/// sum += a * b, lane by lane.
template <class A, int Lanes, class First, class Second>
__device__ __forceinline__ void add_product(packet<A, Lanes>& sum, const First& a,
                                            const Second& b) {
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) sum[lane] += a[lane] * b[lane];
}

}  // namespace gradkern::detail::gpu::depthwise
