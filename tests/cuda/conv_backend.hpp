// `test::gpu`, with the choice of convolution kernel overruled.
#pragma once

#include "support/gpu.hpp"

namespace test {

/// Runs the dense kernels, with the candidate tiling that `seed` draws.
struct any_tiling {
  using is_backend = void;

  unsigned seed = 0;
  bool tf32 = false;
};

template <class Problem>
void run(const any_tiling& on, const Problem& problem);

}  // namespace test
