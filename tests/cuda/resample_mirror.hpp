// Average pooling and resampling on device copies of host tensors.
#pragma once

#include "gradkern/cuda/resample.cuh"
#include "support/gpu.hpp"
#include "support/mirror.hpp"

namespace gk = gradkern;

namespace test {

template <class T>
void run(const gpu& /*on*/, gk::detail::resample_problem<T> p) {
  mirror copies;
  copies.add(p.source);
  copies.add(p.target);
  copies.run([&] { gk::detail::run(gk::cuda{}, p); });
}

}  // namespace test
