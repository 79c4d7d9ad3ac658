// Convolutions fused with norms and activations, on a GPU.
#pragma once

#include "gradkern/cuda/conv.cuh"
#include "gradkern/cuda/norm.cuh"
#include "gradkern/ops/fused/calls.hpp"

#ifndef GRADKERN_COMPILED_CUDA
#include "gradkern/cuda/fused/run.cuh"
#endif
