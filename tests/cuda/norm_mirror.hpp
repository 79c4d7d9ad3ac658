// The norms on device copies of host tensors.
#pragma once

#include <vector>

#include "gradkern/cuda/norm.cuh"
#include "support/mirrored.hpp"

namespace gk = gradkern;

namespace test {

template <class Problem>
requires requires(Problem p) {
  p.grid;
}
void add_tensors(mirror& copies, Problem& p) {
  namespace norms = gk::detail::norms;
  const norms::cell_grid& grid = p.grid;
  const auto add = [&](auto*& data, norms::operand_number k, gk::index_t last_size = 1,
                       gk::index_t last_stride = 0) {
    std::vector sizes{grid.samples.size, grid.channels.size, last_size};
    std::vector strides{grid.samples.strides[k], grid.channels.strides[k], last_stride};
    for (std::size_t a = 0; a < grid.rank; ++a) {
      sizes.push_back(grid.axes[a].size);
      strides.push_back(grid.axes[a].strides[k]);
    }
    copies.add(data, sizes, strides);
  };
  const auto add_moments = [&](auto& table) {
    if (p.in.sets == norms::sets_of::positions)
      return add(table.data, norms::of_moments, 2, table.to_variance);
    copies.add(table.data,
               std::vector<gk::index_t>{grid.samples.size, grid.channels.size / p.in.group, 2},
               std::vector{table.sample_stride, table.group_stride, table.to_variance});
  };
  const auto add_channels = [&](auto&... all) {
    (copies.add(all.narrow, grid.channels.size, all.stride), ...);
    (copies.add(all.wide, grid.channels.size, all.stride), ...);
  };
  add(p.in.x, norms::of_x);
  add(p.in.residual, norms::of_residual);
  add_moments(p.in.moments);
  add_channels(p.in.scale, p.in.shift, p.in.running_mean, p.in.running_variance);
  if constexpr (requires { p.y; }) {
    add(p.y, norms::of_out);
    add_moments(p.measured);
    add_channels(p.running.mean, p.running.variance);
  } else {
    add(p.dy, norms::of_dy);
    add(p.dx, norms::of_out);
    add(p.dresidual, norms::of_dresidual);
    add_channels(p.dscale, p.dshift);
    copies.add(p.sums.data, 2 * p.sums.samples * p.sums.channels, 1);
  }
}

}  // namespace test
