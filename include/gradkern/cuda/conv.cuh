// Convolution, depthwise and transposed convolution, and their gradients, on a GPU.
#pragma once

#include "gradkern/cuda/conv/plan.cuh"
#include "gradkern/ops/conv/calls.hpp"
#include "gradkern/ops/conv/named_calls.hpp"
