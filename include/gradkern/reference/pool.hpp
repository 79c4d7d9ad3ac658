// Max pooling, as its definition reads.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <vector>

#include "gradkern/core/dtype.hpp"
#include "gradkern/ops/pool/problem.hpp"
#include "gradkern/reference/backend.hpp"

namespace gradkern::detail {

/// Calls `visit(d, h, w)` over a box, in row-major order.
template <class Visit>
void for_each_pool_cell(const spatial<interval>& box, const Visit& visit) {
  for (index_t d = box[0].begin; d < box[0].end; ++d) {
    for (index_t h = box[1].begin; h < box[1].end; ++h) {
      for (index_t w = box[2].begin; w < box[2].end; ++w) visit(d, h, w);
    }
  }
}

template <class T>
spatial<interval> all_pool_cells(const volume<T>& v) {
  return {{{0, v.sizes[2]}, {0, v.sizes[3]}, {0, v.sizes[4]}}};
}

template <class T>
struct pool_winner {
  accumulator_t<T> value = -std::numeric_limits<accumulator_t<T>>::infinity();
  index_t index = no_index;
};

/// The last NaN of the window of output `out`, or else its first maximum.
template <class T>
pool_winner<T> find_winner(const volume<const T>& x, const spatial<window_axis>& axes, index_t n,
                           index_t c, const spatial<index_t>& out) {
  spatial<interval> taps;
  for (std::size_t a = 0; a < 3; ++a) taps[a] = axes[a].taps_inside(out[a], x.extent()[a]);
  pool_winner<T> best;
  for_each_pool_cell(taps, [&](index_t tap_d, index_t tap_h, index_t tap_w) {
    const index_t d = axes[0].input_at(out[0], tap_d);
    const index_t h = axes[1].input_at(out[1], tap_h);
    const index_t w = axes[2].input_at(out[2], tap_w);
    const auto value = widen(x(n, c, d, h, w));
    if (best.index == no_index || value > best.value || std::isnan(value)) {
      best = {value, (d * x.sizes[3] + h) * x.sizes[4] + w};
    }
  });
  return best;
}

/// Adds each dy to the cell of dx at `index_of(n, c, d, h, w)`.
template <class T, class IndexOf>
void route_gradient(const volume<const T>& dy, const volume<T>& dx, const IndexOf& index_of) {
  if (dx.size() == 0) return;
  std::vector<double> sums(static_cast<std::size_t>(dx.positions()));
  for (index_t n = 0; n < dx.sizes[0]; ++n) {
    for (index_t c = 0; c < dx.sizes[1]; ++c) {
      std::fill(sums.begin(), sums.end(), 0.0);
      for_each_pool_cell(all_pool_cells(dy), [&](index_t d, index_t h, index_t w) {
        const index_t index = index_of(n, c, d, h, w);
        if (index < 0 || index >= dx.positions()) return;
        sums[static_cast<std::size_t>(index)] += widen(dy(n, c, d, h, w));
      });
      const double* sum = sums.data();
      for_each_pool_cell(all_pool_cells(dx), [&](index_t d, index_t h, index_t w) {
        dx(n, c, d, h, w) = static_cast<T>(*sum++);
      });
    }
  }
}

template <class T>
void run(const reference& /*on*/, const pool_forward<T>& p) {
  for (index_t n = 0; n < p.y.sizes[0]; ++n) {
    for (index_t c = 0; c < p.y.sizes[1]; ++c) {
      for_each_pool_cell(all_pool_cells(p.y), [&](index_t d, index_t h, index_t w) {
        const pool_winner<T> best = find_winner(p.x, p.axes, n, c, {d, h, w});
        p.y(n, c, d, h, w) = narrow<T>(best.value);
        if (p.indices) (*p.indices)(n, c, d, h, w) = best.index;
      });
    }
  }
}

template <class T>
void run(const reference& /*on*/, const pool_backward_from_input<T>& p) {
  route_gradient(p.dy, p.dx, [&](index_t n, index_t c, index_t d, index_t h, index_t w) {
    return find_winner(p.x, p.axes, n, c, {d, h, w}).index;
  });
}

template <class T>
void run(const reference& /*on*/, const pool_backward_from_indices<T>& p) {
  route_gradient(p.dy, p.dx, p.indices);
}

}  // namespace gradkern::detail
