// Convolution as its definition reads.
#pragma once

#include <algorithm>

#include "gradkern/ops/conv/problem.hpp"
#include "gradkern/reference/backend.hpp"

namespace gradkern::detail {

/// Calls `visit({d, h, w})` for every cell of a volume, in row-major order.
template <class Visit>
void for_each_cell(const spatial<index_t>& extent, const Visit& visit) {
  for (index_t d = 0; d < extent[0]; ++d) {
    for (index_t h = 0; h < extent[1]; ++h) {
      for (index_t w = 0; w < extent[2]; ++w) visit(spatial<index_t>{d, h, w});
    }
  }
}

template <class T>
T& element(const volume<T>& v, index_t n, index_t c, const spatial<index_t>& cell) {
  return v(n, c, cell[0], cell[1], cell[2]);
}

/// Finds the cell that `tap` joins to the cell `from`: one of x for a `from` of y going forward,
/// and the other way round going backward. False if `extent` holds no such cell.
inline bool joined_cell(const window& win, direction way, const spatial<index_t>& from,
                        const spatial<index_t>& tap, const spatial<index_t>& extent,
                        spatial<index_t>& cell) {
  for (std::size_t i = 0; i < 3; ++i) {
    const window_axis& axis = win.axes[i];
    if (way == direction::forward) {
      cell[i] = axis.input_at(from[i], tap[i]);
    } else {
      const index_t distance = from[i] - axis.input_at(0, tap[i]);
      if (distance % axis.stride != 0) return false;
      cell[i] = distance / axis.stride;
    }
    if (cell[i] < 0 || cell[i] >= extent[i]) return false;
  }
  return true;
}

template <class T>
double exact(T value) {
  return static_cast<double>(widen(value));
}

template <class T>
T rounded(double value) {
  return narrow<T>(static_cast<accumulator_t<T>>(value));
}

/// The sum of products for one element of the target, before its bias.
template <class T>
double window_sum(const conv_data_problem<T>& p, index_t n, index_t channel,
                  const spatial<index_t>& at) {
  const index_t group = channel / p.target_channels();
  const index_t k = channel % p.target_channels();
  const index_t channels = p.source_channels();
  double sum = 0;
  for_each_cell(p.weights.extent(), [&](const spatial<index_t>& tap) {
    spatial<index_t> cell{};
    if (!joined_cell(p.win, p.way, at, tap, p.source.extent(), cell)) return;
    for (index_t c = 0; c < channels; ++c) {
      const index_t from = group * channels + c;
      const T weight = p.way == direction::forward ? element(p.weights, channel, c, tap)
                                                   : element(p.weights, from, k, tap);
      sum += exact(element(p.source, n, from, cell)) * exact(weight);
    }
  });
  return sum;
}

/// What one element of the target is to hold, before it is rounded.
template <class T>
double result_at(const conv_data_problem<T>& p, index_t n, index_t channel,
                 const spatial<index_t>& at) {
  double sum = window_sum(p, n, channel, at);
  if (p.bias != nullptr) sum += exact(p.bias[channel * p.bias_stride]);
  if (p.accumulate) sum += exact(element(p.target, n, channel, at));
  return std::clamp(sum, p.clamp.min, p.clamp.max);
}

template <class T>
void run(const reference& /*on*/, const conv_data_problem<T>& p) {
  if (p.target.size() == 0) return;
  for (index_t n = 0; n < p.target.sizes[0]; ++n) {
    for (index_t channel = 0; channel < p.target.sizes[1]; ++channel) {
      for_each_cell(p.target.extent(), [&](const spatial<index_t>& at) {
        element(p.target, n, channel, at) = rounded<T>(result_at(p, n, channel, at));
      });
    }
  }
}

template <class T>
void run(const reference& /*on*/, const conv_weight_problem<T>& p) {
  if (p.dw.size() == 0) return;
  const spatial<index_t> cells = p.dy.size() > 0 ? p.dy.extent() : spatial<index_t>{};
  for (index_t k = 0; k < p.dw.sizes[0]; ++k) {
    for (index_t c = 0; c < p.x_channels(); ++c) {
      const index_t from = k / p.y_channels() * p.x_channels() + c;
      for_each_cell(p.dw.extent(), [&](const spatial<index_t>& tap) {
        T& out = element(p.dw, k, c, tap);
        double sum = p.accumulate ? exact(out) : 0;
        for_each_cell(cells, [&](const spatial<index_t>& at) {
          spatial<index_t> cell{};
          if (!joined_cell(p.win, direction::forward, at, tap, p.x.extent(), cell)) return;
          for (index_t n = 0; n < p.dy.sizes[0]; ++n) {
            sum += exact(element(p.dy, n, k, at)) * exact(element(p.x, n, from, cell));
          }
        });
        out = rounded<T>(sum);
      });
    }
  }
}

template <class T>
void run(const reference& /*on*/, const conv_bias_problem<T>& p) {
  for (index_t k = 0; k < p.dy.sizes[1]; ++k) {
    T& out = p.dbias[k * p.stride];
    double sum = p.accumulate ? exact(out) : 0;
    for (index_t n = 0; n < p.dy.sizes[0]; ++n) {
      for_each_cell(p.dy.extent(), [&](const auto& at) { sum += exact(element(p.dy, n, k, at)); });
    }
    out = rounded<T>(sum);
  }
}

}  // namespace gradkern::detail
