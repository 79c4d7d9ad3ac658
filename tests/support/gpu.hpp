// A back end that takes host tensors, and runs each problem on copies of them through `gk::cuda`.
// Its `run` is in mirrored.hpp.
#pragma once

namespace test {

struct gpu {
  using is_backend = void;

  bool tf32 = false;
};

}  // namespace test
