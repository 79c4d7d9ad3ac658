// Average pooling and resampling, as their definition reads. A gradient sends each dy back along
// the forward's own taps, so it does not rest on the transposed maps that the other back ends use.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "gradkern/core/dtype.hpp"
#include "gradkern/ops/resample/problem.hpp"
#include "gradkern/reference/backend.hpp"

namespace gradkern::detail {

/// Calls `visit(cell)` over a box, in row-major order.
template <class Visit>
void for_each_resampled_cell(const spatial<interval>& box, const Visit& visit) {
  for (index_t d = box[0].begin; d < box[0].end; ++d) {
    for (index_t h = box[1].begin; h < box[1].end; ++h) {
      for (index_t w = box[2].begin; w < box[2].end; ++w) visit(spatial<index_t>{d, h, w});
    }
  }
}

/// Calls `visit(output, input, weight)` for each term of the forward pass.
template <class Visit>
void for_each_resampling_tap(const spatial<axis_map>& maps, const Visit& visit) {
  const spatial<interval> outputs{{{0, maps[0].out}, {0, maps[1].out}, {0, maps[2].out}}};
  for_each_resampled_cell(outputs, [&](const spatial<index_t>& out) {
    spatial<interval> inputs;
    for (std::size_t a = 0; a < 3; ++a) inputs[a] = maps[a].inputs_of(out[a]);
    for_each_resampled_cell(inputs, [&](const spatial<index_t>& in) {
      double weight = 1;
      for (std::size_t a = 0; a < 3; ++a) weight *= maps[a].coefficient(out[a], in[a]);
      visit(out, in, weight);
    });
  });
}

template <class T>
void run(const reference& /*on*/, const resample_problem<T>& p) {
  if (p.target.size() == 0) return;
  const bool backward = p.maps[0].transposed;
  const spatial<index_t> extent = p.target.extent();
  std::vector<double> sums(static_cast<std::size_t>(p.target.positions()));
  const auto sum_at = [&](const spatial<index_t>& cell) -> double& {
    return sums[static_cast<std::size_t>((cell[0] * extent[1] + cell[1]) * extent[2] + cell[2])];
  };
  for (index_t n = 0; n < p.target.sizes[0]; ++n) {
    for (index_t c = 0; c < p.target.sizes[1]; ++c) {
      std::fill(sums.begin(), sums.end(), 0.0);
      for_each_resampling_tap(p.maps, [&](const auto& out, const auto& in, double weight) {
        const spatial<index_t>& from = backward ? out : in;
        sum_at(backward ? in : out) += weight * widen(p.source(n, c, from[0], from[1], from[2]));
      });
      for_each_resampled_cell({{{0, extent[0]}, {0, extent[1]}, {0, extent[2]}}},
                              [&](const spatial<index_t>& to) {
                                p.target(n, c, to[0], to[1], to[2]) = static_cast<T>(sum_at(to));
                              });
    }
  }
}

}  // namespace gradkern::detail
