// Runs any problem on `test::gpu`. Its family's tests/cuda/FAMILY_mirror.hpp has an `add_tensors`
// that names the problem's tensors.
#pragma once

#include "gradkern/cuda/backend.cuh"
#include "support/gpu.hpp"
#include "support/mirror.hpp"

namespace test {

template <class Problem, class Body>
void mirrored(Problem problem, const Body& body) {
  mirror copies;
  add_tensors(copies, problem);
  copies.run([&] { body(problem); });
}

template <class Problem>
void run(const gpu& on, const Problem& problem) {
  mirrored(problem, [&](const Problem& p) { run(gradkern::cuda{.tf32 = on.tf32}, p); });
}

}  // namespace test
