// A row of softmax.csv, and the sides that compute it.
#pragma once

#include <vector>

#include "support/operand.hpp"
#include "support/options.hpp"

namespace bench {

/// Row-major tensors, with the softmax along axis 1. Forward reads x, and backward dy and y.
struct softmax_job {
  /// Random x and dy, with `y` and `expected` from the reference loops.
  softmax_job(const gk::shape& sizes, bool is_backward);

  bool backward;
  gk::tensor<float> x, y, dy, output, expected;
};

void enter_ours(const softmax_job& job, const options& given, std::vector<contender>& contenders);

contender onednn_contender(const softmax_job& job);

}  // namespace bench
