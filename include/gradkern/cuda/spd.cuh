// Functions and geometry of symmetric positive definite matrices on a GPU, with their gradients.
#pragma once

#include "gradkern/ops/spd/calls.hpp"

#ifdef GRADKERN_COMPILED_CUDA
#include "gradkern/compiled/run.cuh"
#else
#include "gradkern/cuda/spd/batching/run.cuh"
#include "gradkern/cuda/spd/covariance/run.cuh"
#include "gradkern/cuda/spd/means/run.cuh"
#endif
