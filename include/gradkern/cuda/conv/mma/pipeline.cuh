// The stages of a block.
#pragma once

#include "gradkern/cuda/index.cuh"
#include "gradkern/cuda/queue.cuh"

namespace gradkern::detail::gpu::mma {

/// How many of a stage's `steps` a warp multiplies before it fetches the next stage. Two warps of a
/// block of eight share each tensor core, and keep it busy by fetching at different times.
__device__ __forceinline__ int steps_before_fetch(int steps) {
  return thread_index() < 4 * warp_size ? 0 : (steps + 1) / 3;
}

/// Notes on the stages to come, which a block's threads work out side by side, a batch ahead.
template <class Stage>
class stage_ring {
 public:
  /// Every thread calls this with -1, and then with each stage, between that stage's barriers.
  template <class Describe>
  __device__ __forceinline__ void prepare(int stage, const Describe& describe) {
    if ((stage >= 0 && stage % batch != batch / 2) || thread_index() >= batch) return;
    const int own = (stage + batch) / batch * batch + thread_index();
    stages_[own % (2 * batch)] = describe(own);
  }

  __device__ const Stage& operator[](int stage) const { return stages_[stage & (2 * batch - 1)]; }

 private:
  static constexpr int batch = 16;

  Stage stages_[2 * batch];
};

}  // namespace gradkern::detail::gpu::mma
