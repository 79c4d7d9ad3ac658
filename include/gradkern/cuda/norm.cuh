// The norms, the activations and their gradients on a GPU.
#pragma once

#include "gradkern/core/tensor.hpp"
#include "gradkern/ops/norm/calls.hpp"

#ifdef GRADKERN_COMPILED_CUDA
#include "gradkern/compiled/run.cuh"
#else
#include "gradkern/cuda/norm/run.cuh"
#endif
