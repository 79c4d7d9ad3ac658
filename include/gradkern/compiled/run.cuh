// The compiled boundary for `gk::cuda`. A C++ compiler can read it, given CUDA's headers.
#pragma once

#include "gradkern/compiled/kernel.hpp"
#include "gradkern/cuda/backend.cuh"

namespace gradkern::detail {

template <class Problem>
outcome_t<Problem> run(const cuda& on, const Problem& problem) {
  return compiled_kernel<cuda, Problem>::run(on, problem);
}

/// Why the library's kernels do not load on the current device, or `cudaSuccess`. None is launched.
[[gnu::visibility("default")]] cudaError_t probe_cuda_kernels();

// These families' calls find it by their arguments.
// NOLINTBEGIN(misc-unused-using-decls)
namespace norms {
using detail::run;
}
namespace spd {
using detail::run;
}
// NOLINTEND(misc-unused-using-decls)

}  // namespace gradkern::detail
