// Every operation on a GPU, through `gk::cuda`. Each header below is usable alone.
#pragma once

#include "gradkern/cuda/conv.cuh"
#include "gradkern/cuda/fused.cuh"
#include "gradkern/cuda/norm.cuh"
#include "gradkern/cuda/pool.cuh"
#include "gradkern/cuda/resample.cuh"
#include "gradkern/cuda/softmax.cuh"
#include "gradkern/cuda/spd.cuh"
