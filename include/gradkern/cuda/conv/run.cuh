// The GPU's entry points for convolution.
#pragma once

#include "gradkern/cuda/conv/bias.cuh"
#include "gradkern/cuda/conv/choose.cuh"
#include "gradkern/ops/conv/trial.hpp"

namespace gradkern::detail {

template <class T>
void run(const cuda& on, const conv_data_problem<T>& p) {
  gpu::run_chosen(on, gpu::choose(on, p), p);
}

template <class T>
void run(const cuda& on, const conv_weight_problem<T>& p) {
  gpu::run_chosen(on, gpu::choose(on, p), p);
}

template <class T>
void run(const cuda& on, const conv_bias_problem<T>& p) {
  gpu::run_bias(on, p);
}

template <class Problem>
void run(const cuda& on, const tiling_trial<Problem>& trial) {
  gpu::mma::run_candidate(on, trial.problem, trial.number);
}

}  // namespace gradkern::detail
