// Which engine runs a data or weight problem on the GPU, for plain calls and for plans. Each engine
// then picks its own kernel and tiling.
#pragma once

#include <type_traits>

#include "gradkern/cuda/conv/depthwise/engine.cuh"
#include "gradkern/cuda/conv/mma/engine.cuh"
#include "gradkern/cuda/conv/wgmma/engine.cuh"

namespace gradkern::detail::gpu {

enum class conv_engine { depthwise, mma, wgmma };

struct conv_choice {
  conv_engine engine = conv_engine::mma;
  bool tf32 = false;  // whether the tensor cores may round f32 factors to TF32

  bool operator==(const conv_choice&) const = default;
};

/// Small groups would leave the tensor cores nearly empty, so they go to the depthwise engine. They
/// never take TF32, not even where they have to fall back on the tensor cores.
template <template <class> class Problem, class T>
conv_choice choose(const cuda& on, const Problem<T>& p) {
  if (depthwise::has_small_groups(p))
    return {depthwise::admits(p) ? conv_engine::depthwise : conv_engine::mma, false};
  const bool tf32 = on.tf32 && std::is_same_v<T, float>;
  const bool on_wgmma = (tf32 || sizeof(T) == 2) && wgmma::admits(p);
  return {on_wgmma ? conv_engine::wgmma : conv_engine::mma, tf32};
}

/// The depthwise engine may yet decline a layer whose coordinates outgrow 32 bits, or whose
/// smallest tile outgrows shared memory.
template <class Problem>
void run_chosen(const cuda& on, const conv_choice& choice, const Problem& p) {
  if (choice.engine == conv_engine::depthwise && depthwise::try_run(on, p)) return;
  if (choice.engine == conv_engine::wgmma) return wgmma::run(on, without_steps(p));
  mma::run(on, p, choice.tf32);
}

}  // namespace gradkern::detail::gpu
