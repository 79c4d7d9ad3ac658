// Softmax, log-softmax and their gradients on a GPU.
#pragma once

#include "gradkern/core/tensor.hpp"
#include "gradkern/ops/softmax/calls.hpp"

#ifdef GRADKERN_COMPILED_CUDA
#include "gradkern/compiled/run.cuh"
#else
#include "gradkern/cuda/softmax/run.cuh"
#endif
