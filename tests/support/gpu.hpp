// A back end that takes host tensors, and runs each problem on copies of them through `gk::cuda`.
#pragma once

namespace test {

struct gpu {
  using is_backend = void;

  bool tf32 = false;
};

/// Defined and instantiated in tests/cuda/FAMILY_kernels.cu, so that only those files need nvcc.
template <class Problem>
void run(const gpu& on, const Problem& problem);

}  // namespace test
