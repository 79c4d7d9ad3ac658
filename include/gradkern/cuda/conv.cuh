// Convolution, depthwise and transposed convolution, and their gradients, on a GPU.
#pragma once

#include "gradkern/core/conv/calls.hpp"
#include "gradkern/core/conv/named_calls.hpp"
#include "gradkern/cuda/conv/plan.cuh"
