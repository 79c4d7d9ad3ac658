// What the double-buffered main loops of the data and the weight kernel have in common.
#pragma once

#include "gradkern/cuda/index.cuh"
#include "gradkern/cuda/queue.cuh"

namespace gradkern::detail::gpu::mma {

/// How many of a stage's `steps` a warp multiplies before it fetches the next stage. Two warps of a
/// block of eight share each tensor core, and keep it busy by fetching at different times.
__device__ __forceinline__ int steps_before_fetch(int steps) {
  return thread_index() < 4 * warp_size ? 0 : (steps + 1) / 3;
}

/// The descriptions of the coming stages, in shared memory. One takes many instructions to compute,
/// so 16 threads compute 16 of them at once, half a batch before the first is needed.
template <class Stage>
class stage_ring {
 public:
  /// Every thread calls this with -1 before the main loop, and then with the number of each stage,
  /// between that stage's barriers. `describe(number)` gives a `Stage`.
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
