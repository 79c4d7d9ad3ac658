// Convolution, depthwise and transposed convolution, and their gradients, on a GPU.
#pragma once

#include "gradkern/ops/conv/calls.hpp"
#include "gradkern/ops/conv/named_calls.hpp"
#include "gradkern/ops/conv/plan.hpp"

#ifdef GRADKERN_COMPILED_CUDA
#include "gradkern/compiled/run.cuh"
#else
#include "gradkern/cuda/conv/plan.cuh"
#endif

namespace gradkern {

/// `conv_plan` for the GPU. It keeps its weights in the current device's memory, packed for the
/// `tf32` that it was made with. Making and destroying one synchronise. Its calls and `set_weights`
/// only enqueue.
template <dtype T>
using cuda_conv_plan = basic_conv_plan<cuda, T>;

}  // namespace gradkern
