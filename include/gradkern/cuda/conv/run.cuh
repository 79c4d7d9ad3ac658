// The GPU's entry points for convolution.
#pragma once

#include "gradkern/cuda/conv/bias.cuh"
#include "gradkern/cuda/conv/dense/run.cuh"
#include "gradkern/cuda/conv/depthwise/run.cuh"

namespace gradkern::detail {

template <class T>
void run(const cuda& on, const gather_problem<T>& p) {
  if (!gpu::try_depthwise(on, p)) gpu::run_dense(on, p);
}

template <class T>
void run(const cuda& on, const weight_problem<T>& p) {
  if (!gpu::try_depthwise(on, p)) gpu::run_dense(on, p);
}

template <class T>
void run(const cuda& on, const bias_problem<T>& p) {
  gpu::run_bias(on, p);
}

}  // namespace gradkern::detail
