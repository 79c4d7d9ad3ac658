// Pooling on device copies of host tensors.
#pragma once

#include "gradkern/cuda/pool.cuh"
#include "support/gpu.hpp"
#include "support/mirror.hpp"

namespace gk = gradkern;

namespace test {

template <class Problem>
void run(const gpu& /*on*/, const Problem& problem) {
  Problem p = problem;
  mirror copies;
  if constexpr (requires { p.x; }) copies.add(p.x);
  if constexpr (requires { p.y; }) {
    copies.add(p.y);
    if (p.indices) copies.add(*p.indices);
  } else {
    copies.add(p.dy);
    copies.add(p.dx);
    if constexpr (requires { p.indices; }) copies.add(p.indices);
  }
  copies.run([&] { gk::detail::run(gk::cuda{}, p); });
}

}  // namespace test
