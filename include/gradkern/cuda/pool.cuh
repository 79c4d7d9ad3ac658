// Max pooling and its gradient on a GPU.
#pragma once

#include "gradkern/core/tensor.hpp"
#include "gradkern/ops/pool/calls.hpp"

#ifdef GRADKERN_COMPILED_CUDA
#include "gradkern/compiled/run.cuh"
#else
#include "gradkern/cuda/pool/run.cuh"
#endif
