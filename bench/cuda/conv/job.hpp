// A pass of a convolution layer on the device, and the sides that compute it.
#pragma once

#include <vector>

#include "cuda/support/array.hpp"
#include "support/layers.hpp"

namespace bench::gpu {

struct conv_problem {
  layer geometry;
  pass which;
  dtype type = dtype::f32;
  gk::layout order = gk::channels_first;
  bool tf32 = false;

  bool in_full_f32() const { return type == dtype::f32 && !tf32; }
};

/// In a backward pass, `y` and the one that is written hold gradients.
struct conv_job : conv_problem {
  /// On random values, which are the same in either layout.
  explicit conv_job(const conv_problem& problem)
      : conv_problem(problem),
        x(random(geometry.x, type, 1, order)),
        w(random(geometry.w, type, 2, order)),
        y(random(geometry.y, type, 3, order)) {}

  const array& output() const {
    if (which == pass::forward) return y;
    return which == pass::dx ? x : w;
  }
  std::size_t bytes() const { return x.bytes() + w.bytes() + y.bytes(); }

  array x, w, y;
};

void enter_ours(const conv_job& job, const check& error, std::vector<contender>& contenders);

}  // namespace bench::gpu
