// The steps of a fused convolution, as their definitions read. It takes them all.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "gradkern/ops/fused/problem.hpp"
#include "gradkern/reference/conv.hpp"
#include "gradkern/reference/norm.hpp"

namespace gradkern::detail {
namespace plain_fusion {

template <class Real>
Real value_of(const activation& function, Real z) {
  activations::activation_of<Real>(function).template visit<norms::plain::math>(
      [&](const auto& f) { z = f.value(z); });
  return z;
}

template <class Real>
Real gradient_of(const activation& function, Real dy, Real z) {
  activations::activation_of<Real>(function).template visit<norms::plain::math>(
      [&](const auto& f) { dy = f.gradient(dy, z); });
  return dy;
}

/// A cell x of sample n and channel c, on its way to a prologue's activation.
template <class T>
struct normalised {
  normalised(const norms::norm_inputs<T>& in, T x, index_t n, index_t c) : u(exact(x)), z(u) {
    if (in.source == norms::moments_from::nowhere) return;
    const double* entry = in.moments.data + in.moments.offset(n, c / in.group);
    u = (u - entry[0]) / std::sqrt(entry[in.moments.to_variance] + in.eps);
    z = u * norms::value_at(in.scale, c, 1) + norms::value_at(in.shift, c, -0.0F);
  }

  double u, z;
};

/// The prologue's result, which `cells` then holds.
template <class T>
volume<const T> activated(const prologue_step<T>& step, const volume<const T>& x,
                          std::vector<T>& cells) {
  for (index_t n = 0; n < x.sizes[0]; ++n) {
    for (index_t c = 0; c < x.sizes[1]; ++c) {
      for_each_cell(x.extent(), [&](const spatial<index_t>& at) {
        const normalised<T> cell(step.norm, element(x, n, c, at), n, c);
        cells.push_back(rounded<T>(value_of(step.activation, cell.z)));
      });
    }
  }
  return lift(view<const T>(cells.data(), x.sizes));
}

/// Writes one channel of one sample of the target.
template <class T>
void write_channel(const fused_data_problem<T>& p, index_t n, index_t k) {
  long double sum_dz = 0;
  long double sum_dzu = 0;
  for_each_cell(p.conv.target.extent(), [&](const spatial<index_t>& at) {
    double value = result_at(p.conv, n, k, at);
    if (p.steps.epilogue) {
      const epilogue_step<T>& step = p.epilogue;
      if (step.has_residual) value += exact(element(step.residual, n, k, at));
      if (step.has_preactivation) element(step.preactivation, n, k, at) = rounded<T>(value);
      value = value_of(step.activation, value);
    }
    if (p.steps.slope) {
      const normalised<T> cell(p.prologue.norm, element(p.slope.x, n, k, at), n, k);
      value = gradient_of(p.prologue.activation, value, cell.z);
      sum_dz += value;
      sum_dzu += value * cell.u;
    }
    element(p.conv.target, n, k, at) = rounded<T>(value);
  });
  if (!p.steps.slope || !p.slope.has_sums) return;
  double* const sums = p.slope.sums + 2 * (n * p.conv.target.sizes[1] + k);
  sums[0] = static_cast<double>(sum_dz);
  sums[1] = static_cast<double>(sum_dzu);
}

/// Writes the moments of the cells of `set` to `entry`.
template <class T>
void measure(const volume<T>& set, double* entry, index_t to_variance) {
  std::vector<double> cells;
  for (index_t n = 0; n < set.sizes[0]; ++n) {
    for (index_t c = 0; c < set.sizes[1]; ++c) {
      for_each_cell(set.extent(),
                    [&](const auto& at) { cells.push_back(exact(element(set, n, c, at))); });
    }
  }
  const auto mean_of = [&](const auto& term) {
    return compensated_sum(cells.size(), [&](std::size_t i) { return term(cells[i]); }) /
           static_cast<double>(cells.size());
  };
  const double mean = cells[0] + mean_of([&](double y) { return y - cells[0]; });
  const double variance = mean_of([&](double y) { return (y - mean) * (y - mean); });
  entry[0] = mean;
  entry[to_variance] = std::isinf(variance) ? NAN : variance;
}

}  // namespace plain_fusion

template <class Problem>
step_set run(const reference& /*on*/, const fusion_query<Problem>& query) {
  return query.problem.steps;
}

template <class T>
void run(const reference& /*on*/, const fused_data_problem<T>& given) {
  fused_data_problem<T> p = given;
  std::vector<T> source;
  if (p.steps.prologue) p.conv.source = plain_fusion::activated(p.prologue, p.conv.source, source);
  const volume<T>& y = p.conv.target;
  for (index_t n = 0; n < y.sizes[0]; ++n) {
    for (index_t k = 0; k < y.sizes[1]; ++k) plain_fusion::write_channel(p, n, k);
  }
  if (!p.steps.moments) return;
  const auto& [table, group, spans_batch] = p.moments;
  const index_t samples = spans_batch ? y.sizes[0] : 1;
  for (index_t n = 0; n < y.sizes[0]; n += samples) {
    for (index_t k = 0; k < y.sizes[1]; k += group) {
      plain_fusion::measure(y.cut(0, n, samples).cut(1, k, group),
                            table.data + table.offset(n, k / group), table.to_variance);
    }
  }
}

template <class T>
void run(const reference& on, const fused_weight_problem<T>& given) {
  conv_weight_problem<T> p = given.conv;
  volume<const T>& x = p.transposed ? p.dy : p.x;
  std::vector<T> cells;
  x = plain_fusion::activated(given.prologue, x, cells);
  run(on, p);
}

}  // namespace gradkern::detail
