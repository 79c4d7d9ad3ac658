// Softmax on device copies of host tensors.
#pragma once

#include <vector>

#include "gradkern/cuda/softmax.cuh"
#include "support/gpu.hpp"
#include "support/mirror.hpp"

namespace gk = gradkern;

namespace test {

template <class Problem>
void run(const gpu& /*on*/, const Problem& problem) {
  Problem p = problem;
  mirror copies;
  const auto add = [&](auto*& data, std::size_t operand) {
    std::vector sizes{p.rows.along().size};
    std::vector strides{p.rows.along().strides[operand]};
    for (const gk::detail::softmax_axis& axis : p.rows.others()) {
      sizes.push_back(axis.size);
      strides.push_back(axis.strides[operand]);
    }
    copies.add(data, sizes, strides);
  };
  add(p.start.in[0], 0);
  add(p.start.in[1], 1);
  add(p.start.out, 2);
  copies.run([&] { gk::detail::run(gk::cuda{}, p); });
}

}  // namespace test
