// A pass of softmax on the device.
#pragma once

#include <vector>

#include "cuda/support/array.hpp"

namespace bench::gpu {

/// Row-major tensors, with the softmax along axis 1.
struct softmax_job {
  bool backward;
  array x, y, dy, dx;

  const array& output() const { return backward ? dx : y; }
};

void enter_ours(const softmax_job& job, const check& error, std::vector<contender>& contenders);

}  // namespace bench::gpu
