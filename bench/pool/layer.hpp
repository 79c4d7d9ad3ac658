// A row of pool.csv, and the sides that compute it.
#pragma once

#include <vector>

#include "support/layers.hpp"
#include "support/operand.hpp"
#include "support/options.hpp"

namespace bench {

/// `training` is forward and then backward, each side keeping what it likes between them.
enum class pool_pass { forward, dx_from_x, dx_from_indices, training };

struct pool_job {
  pool_layer geometry;
  pool_pass which;
  operand x, dy, y, dx;

  const operand& output() const { return which == pool_pass::forward ? y : dx; }
};

operand reference_result(const pool_job& job);

void enter_ours(const pool_job& job, const operand& expected, const options& given,
                std::vector<contender>& contenders);

/// Calls `next` with oneDNN's contenders, which live until it returns.
void with_onednn(const pool_job& job, const operand& expected, bool quick,
                 const std::function<void(std::vector<contender>)>& next);

}  // namespace bench
