// Softmax, log-softmax and their gradients on a GPU.
#pragma once

#include "gradkern/core/tensor.hpp"
#include "gradkern/cuda/softmax/run.cuh"
#include "gradkern/ops/softmax/calls.hpp"
