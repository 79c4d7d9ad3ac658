// Softmax, log-softmax and their gradients on a GPU.
#pragma once

#include "gradkern/core/softmax/calls.hpp"
#include "gradkern/core/tensor.hpp"
#include "gradkern/cuda/softmax/run.cuh"
