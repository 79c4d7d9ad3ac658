// A pass of a pooling layer on the device.
#pragma once

#include <vector>

#include "cuda/support/array.hpp"
#include "support/layers.hpp"

namespace bench::gpu {

enum class pool_pass { forward, dx_from_x, dx_from_indices };

/// In one layout.
struct pool_job {
  pool_layer geometry;
  pool_pass which;
  array x, y, dy, dx;

  const array& output() const { return which == pool_pass::forward ? y : dx; }
};

void enter_ours(const pool_job& job, const check& error, std::vector<contender>& contenders);

}  // namespace bench::gpu
