// Softmax and its gradient, as their definitions read.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <vector>

#include "gradkern/ops/softmax/problem.hpp"
#include "gradkern/reference/backend.hpp"
#include "gradkern/reference/sum.hpp"

namespace gradkern::detail {

using softmax_row = std::vector<double>;

/// Turns x into y.
inline void softmax_of_row(softmax_row& x, double scale, bool log) {
  const double peak = *std::max_element(x.begin(), x.end());
  for (double& value : x) value = scale * (value - peak);
  const double sum = compensated_sum(x.size(), [&](std::size_t i) { return std::exp(x[i]); });
  for (double& value : x) value = log ? value - std::log(sum) : std::exp(value) / sum;
}

/// Turns dy into dx.
inline void softmax_gradient_of_row(softmax_row& dy, const softmax_row& y, double scale, bool log) {
  const double sum =
      compensated_sum(y.size(), [&](std::size_t i) { return log ? dy[i] : dy[i] * y[i]; });
  for (std::size_t i = 0; i < y.size(); ++i) {
    dy[i] = scale * (log ? dy[i] - std::exp(y[i]) * sum : y[i] * (dy[i] - sum));
  }
}

/// Turns the first input's row into the output's.
template <class T, softmax_op Op>
void transform_row(const softmax_problem<T, Op>& p, softmax_row& first, const softmax_row& second) {
  constexpr double masked_x = -std::numeric_limits<double>::infinity();
  constexpr double masked_y = is_log(Op) ? masked_x : 0;
  const auto masked = [](double value) { return value == (is_backward(Op) ? masked_y : masked_x); };
  if (p.zero_masked_rows && std::all_of(second.begin(), second.end(), masked)) {
    std::fill(first.begin(), first.end(), is_backward(Op) ? 0 : masked_y);
  } else if (is_backward(Op)) {
    softmax_gradient_of_row(first, second, p.scale, is_log(Op));
  } else {
    softmax_of_row(first, p.scale, is_log(Op));
  }
}

template <class T, softmax_op Op>
void run(const reference& /*on*/, const softmax_problem<T, Op>& p) {
  softmax_row first;
  softmax_row second;
  for (index_t sheet = 0; sheet < p.rows.sheets(); ++sheet) {
    for (index_t row = 0; row < p.rows.across().size; ++row) {
      const auto start = p.rows.locate(p.start, sheet).moved(p.rows.across(), row);
      const auto at = [&](index_t i) { return start.moved(p.rows.along(), i); };
      first.clear();
      second.clear();
      for (index_t i = 0; i < p.rows.along().size; ++i) {
        first.push_back(widen(*at(i).in[0]));
        second.push_back(widen(*at(i).in[1]));
      }
      transform_row(p, first, second);
      index_t i = 0;
      for (const double value : first) *at(i++).out = static_cast<T>(value);
    }
  }
}

}  // namespace gradkern::detail
