// Average pooling, resampling and their gradients on a GPU.
#pragma once

#include "gradkern/core/tensor.hpp"
#include "gradkern/ops/resample/calls.hpp"

#ifdef GRADKERN_COMPILED_CUDA
#include "gradkern/compiled/run.cuh"
#else
#include "gradkern/cuda/resample/run.cuh"
#endif
