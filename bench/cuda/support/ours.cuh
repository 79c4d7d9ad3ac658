// Enters a gradkern call in a contest, with its workspace ready and without.
#pragma once

#include <vector>

#include "cuda/support/device.hpp"
#include "gradkern/cuda/backend.cuh"

namespace bench::gpu {

using call = std::function<void(const gk::cuda&)>;

inline void enter_calls(const call& run, gk::layout order, const check& error,
                        std::vector<contender>& contenders, bool tf32 = false) {
  const gk::cuda bare{.stream = stream(), .tf32 = tf32};
  const std::size_t bytes = gk::workspace_size(bare, run);
  const auto memory = allocate(bytes);
  const gk::cuda ready{.stream = stream(), .workspace = {memory.get(), bytes}, .tf32 = tf32};
  contenders.push_back(
      {side::ours, order, "gradkern", [memory, ready, run] { run(ready); }, error});
  contenders.push_back(
      {side::one_shot, order, "gradkern without a workspace", [bare, run] { run(bare); }, error});
}

}  // namespace bench::gpu
