// A back end that takes host tensors, and runs each problem on copies of them through `gk::cuda`.
// Its `run` for a family is in tests/cuda/FAMILY_mirror.hpp.
#pragma once

namespace test {

struct gpu {
  using is_backend = void;

  bool tf32 = false;
};

}  // namespace test
