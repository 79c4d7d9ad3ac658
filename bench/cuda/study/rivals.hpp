// Two other ways to a convolution of full f32 accuracy, to measure beside gradkern's. Each call
// rearranges the weights anew, as `gk::conv` must.
#pragma once

#include "cuda/conv/job.hpp"

namespace bench::gpu {

/// They take the forward pass of a dense 3x3x3 layer of stride 1, channels-last.
inline bool suits_rivals(const layer& geometry) {
  const gk::shape& w = geometry.w;
  return !geometry.transposed && geometry.groups == 1 && geometry.stride == gk::shape{1, 1, 1} &&
         w == gk::shape{w[0], w[1], 3, 3, 3} && w[0] % 32 == 0 && w[1] % 16 == 0 &&
         geometry.x.count() < 1 << 30;
}

struct rival {
  task run;
  std::size_t scratch_bytes;
};

/// Implicit GEMM on the FMA units.
task plain_fma(const conv_job& job);

/// F(4x4x4, 3x3x3): whole-tensor transforms around `multiply_transposed`.
rival winograd(const conv_job& job);

/// c = a bᵀ for each matrix of a batch, in f32, by cuBLAS.
void multiply_transposed(const array& a, const array& b, const array& c);

}  // namespace bench::gpu
