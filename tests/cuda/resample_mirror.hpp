// Average pooling and resampling on device copies of host tensors.
#pragma once

#include "gradkern/cuda/resample.cuh"
#include "support/mirrored.hpp"

namespace gk = gradkern;

namespace test {

template <class T>
void add_tensors(mirror& copies, gk::detail::resample_problem<T>& p) {
  copies.add(p.source);
  copies.add(p.target);
}

}  // namespace test
