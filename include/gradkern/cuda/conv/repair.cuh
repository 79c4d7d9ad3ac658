// The repair of sums that are not finite.
//
// A tensor-core kernel multiplies by zeros that the definition of the convolution does not have:
// those that fill a fragment, or that stand for a missing tap. It may also split a factor into two
// parts. With an infinite input, either gives a NaN where the definition gives an infinity or a
// finite number. So such a kernel passes its finished sums through `repaired` before the epilogue.
// The sliding and tiled depthwise kernels neither split factors nor add taps, and do not use it.
#pragma once

#include "gradkern/cuda/conv/direct_sum.cuh"

namespace gradkern::detail::gpu {

/// Returns `sum` if it is finite, and otherwise the direct sum of the result `locate(number)`.
/// `Inputs` is `data_inputs` or `weight_inputs`. If its direct sum takes a warp, then the whole
/// warp must call this, and it works through its lanes' sums one by one.
template <class Inputs, class S, class Number, class Locate>
__device__ __forceinline__ S repaired(const Inputs& inputs, S sum, Number number,
                                      const Locate& locate) {
  if constexpr (Inputs::threads_per_sum == 1) {
    if (isfinite(sum)) return sum;
    const auto result = locate(number);
    return result.exists ? inputs.direct_sum(result) : sum;
  } else {
    for (unsigned bad = __ballot_sync(whole_warp, !isfinite(sum)); bad != 0; bad &= bad - 1) {
      const int owner = __ffs(static_cast<int>(bad)) - 1;
      const auto result = locate(__shfl_sync(whole_warp, number, owner));
      if (!result.exists) continue;
      const S direct = inputs.direct_sum(result);
      if (thread_index() % warp_size == owner) sum = direct;
    }
    return sum;
  }
}

}  // namespace gradkern::detail::gpu
