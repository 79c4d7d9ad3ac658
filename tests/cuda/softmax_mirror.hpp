// Softmax on device copies of host tensors.
#pragma once

#include <vector>

#include "gradkern/cuda/softmax.cuh"
#include "support/mirrored.hpp"

namespace gk = gradkern;

namespace test {

template <class Problem>
void add_tensors(mirror& copies, Problem& p) {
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
}

}  // namespace test
