// Pooling on device copies of host tensors.
#pragma once

#include "gradkern/cuda/pool.cuh"
#include "support/mirrored.hpp"

namespace gk = gradkern;

namespace test {

template <class Problem>
void add_tensors(mirror& copies, Problem& p) {
  if constexpr (requires { p.x; }) copies.add(p.x);
  if constexpr (requires { p.y; }) {
    copies.add(p.y);
    if (p.indices) copies.add(*p.indices);
  } else {
    copies.add(p.dy);
    copies.add(p.dx);
    if constexpr (requires { p.indices; }) copies.add(p.indices);
  }
}

}  // namespace test
