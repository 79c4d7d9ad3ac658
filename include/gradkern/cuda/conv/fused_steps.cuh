// The steps of a fused convolution (ops/fused/problem.hpp), on values that a thread has in
// registers. An engine moves the cells itself, and leaves its totals to norm/joins.cuh.
#pragma once

#include "gradkern/cuda/norm/joins.cuh"
#include "gradkern/cuda/packets.cuh"
#include "gradkern/ops/fused/problem.hpp"

namespace gradkern::detail::gpu {

/// What a pass does to its sums after the bias, as an `epilogue_step`. If it has no such step, that
/// is its `accumulate` and its `clamp`.
template <class T>
epilogue_step<T> whole_epilogue(const fused_data_problem<T>& p) {
  if (p.steps.epilogue) return p.epilogue;
  return {p.conv.accumulate, false, p.conv.target, {}, p.conv.clamp};
}

/// Whether the residual, the preactivation and the slope's x have the target's strides, so that a
/// cell has one offset in them all.
template <class T>
bool shares_target_strides(const fused_data_problem<T>& p) {
  const auto agrees = [&](bool present, const auto& operand) {
    return !present || operand.strides == p.conv.target.strides;
  };
  const epilogue_step<T> step = whole_epilogue(p);
  return agrees(step.has_residual, step.residual) &&
         agrees(step.has_preactivation, step.preactivation) && agrees(p.steps.slope, p.slope.x);
}

/// The epilogue of a pass that `shares_target_strides`. What it lacks is null.
template <class T>
struct fused_epilogue {
  using sum = accumulator_t<T>;

  fused_epilogue() = default;
  explicit fused_epilogue(const epilogue_step<T>& step)
      : residual(step.has_residual ? step.residual.data : nullptr),
        preactivation(step.has_preactivation ? step.preactivation.data : nullptr),
        function(step.activation) {}

  /// Takes sums with their bias, and leaves the results, which are yet to be rounded. `load(tensor,
  /// values)` and `store(tensor, values)` move the same cells of another tensor.
  template <int Count, class Load, class Store>
  __device__ __forceinline__ void apply(sum (&z)[Count], const Load& load,
                                        const Store& store) const {
    if (residual != nullptr) {
      sum added[Count];
      load(residual, added);
#pragma unroll
      for (int i = 0; i < Count; ++i) z[i] += added[i];
    }
    if (preactivation != nullptr) store(preactivation, z);
    function.apply(z);
  }

  const T* residual = nullptr;
  T* preactivation = nullptr;
  norms::device_activation<T> function;
};

/// Rounds an even number of results as storing them would. Moments are those of the stored values.
template <class T, int Count>
__device__ __forceinline__ void round_as_stored(accumulator_t<T> (&values)[Count]) {
  if constexpr (sizeof(T) == 2) {
#pragma unroll
    for (int i = 0; i < Count; i += 2) {
      const auto pair = gpu::bit_cast<raw_packet<T, 2>>(rounded_pair<T>(values[i], values[i + 1]));
      values[i] = pair[0];
      values[i + 1] = pair[1];
    }
  }
}

}  // namespace gradkern::detail::gpu
