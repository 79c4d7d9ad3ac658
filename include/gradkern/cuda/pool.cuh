// Max pooling and its gradient on a GPU.
#pragma once

#include "gradkern/core/tensor.hpp"
#include "gradkern/cuda/pool/run.cuh"
#include "gradkern/ops/pool/calls.hpp"
