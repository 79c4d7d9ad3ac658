// Launches the benchmark's own kernels.
#pragma once

#include "cuda/support/device.hpp"
#include "gradkern/cuda/index.cuh"
#include "gradkern/cuda/queue.cuh"

namespace bench::gpu {

namespace kit = gk::detail::gpu;
using gk::detail::ceil_div;
using kit::grid_index;

inline constexpr int block_threads = 256;

/// With a thread for each of `items`, and up to a block's worth of spare ones.
template <class Kernel, class... Arguments>
void launch(Kernel* kernel, index_t items, const Arguments&... arguments) {
  kit::queue("bench", stream(), nullptr)
      .launch(kernel, {ceil_div(items, block_threads), block_threads}, arguments...);
}

}  // namespace bench::gpu
