// The wgmma engine, under a tiling that a test draws, on device copies of host tensors.
#pragma once

#include <random>
#include <stdexcept>

#include "cuda/fused_mirror.hpp"
#include "gradkern/ops/fused/trial.hpp"
#include "support/catch.hpp"

namespace test {

/// Says so where a test is skipped.
inline bool skips_without_hopper() {
  int major = 0;
#ifdef GRADKERN_TEST_WGMMA
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
#endif
  if (major != 9) WARN("SKIPPED: the wgmma engine needs a Hopper, and a build for it");
  return major != 9;
}

/// It throws if the engine does not admit a convolution, and leaves other problems to `gpu`.
struct any_wgmma_tiling {
  using is_backend = void;

  template <class Fused>
  detail::step_set attempt(const Fused& p, bool only_asks) const {
    const auto number = static_cast<unsigned>(std::mt19937(seed)());
    const auto steps =
        run(gk::cuda{.tf32 = true}, detail::wgmma_trial<Fused>{p, number, only_asks});
    if (!steps) throw std::logic_error("the wgmma engine does not admit this layer");
    return *steps;
  }

  unsigned seed = 0;
  std::vector<detail::step_set>* taken = nullptr;  // receives the steps of each fused pass
};

template <class Problem>
auto run(const any_wgmma_tiling& on, const Problem& problem) {
  if constexpr (requires { typename Problem::outcome; }) {
    return on.attempt(problem.problem, true);
  } else if constexpr (requires { problem.steps; }) {
    if (on.taken != nullptr) on.taken->push_back(problem.steps);
    mirrored(problem, [&](const Problem& p) { on.attempt(p, false); });
  } else if constexpr (requires { problem.win; }) {
    mirrored(problem, [&](const Problem& p) { on.attempt(detail::without_steps(p), false); });
  } else {
    run(gpu{}, problem);
  }
}

}  // namespace test
