// Fused convolution on device copies of host tensors.
#pragma once

#include "cuda/conv_mirror.hpp"
#include "cuda/norm_mirror.hpp"
#include "gradkern/cuda/fused.cuh"
