// Fused convolution on Hopper with the choice of tiling overruled, so that tests can reach every
// one.
#pragma once

#include <optional>

#include "gradkern/ops/fused/problem.hpp"

namespace gradkern::detail {

/// Runs a fused problem, which may have no steps, on the GPU's wgmma engine. Of the tilings that
/// can take its steps, or else of all, it uses the one with this `number`, modulo how many there
/// are. The outcome is the steps that this tiling can take, or nothing if the engine does not admit
/// the layer.
template <class Fused>
struct wgmma_trial {
  using outcome = std::optional<step_set>;

  const Fused& problem;
  unsigned number;
  bool only_asks;
};

}  // namespace gradkern::detail
