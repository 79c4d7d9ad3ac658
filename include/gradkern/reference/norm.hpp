// The norms and their gradients, as their definitions read.
#pragma once

#include <cmath>
#include <cstddef>
#include <vector>

#include "gradkern/ops/norm/activations.hpp"
#include "gradkern/ops/norm/problem.hpp"
#include "gradkern/reference/backend.hpp"
#include "gradkern/reference/sum.hpp"

namespace gradkern::detail::norms {
namespace plain {

/// The `Math` of the activations.
struct math {
  using scalar = double;
  using number = double;

  GRADKERN_HOST_DEVICE static double select(bool which, double yes, double no) {
    return which ? yes : no;
  }
  GRADKERN_HOST_DEVICE static double abs(double x) { return std::abs(x); }
  GRADKERN_HOST_DEVICE static double reciprocal(double x) { return 1 / x; }
  GRADKERN_HOST_DEVICE static double fma(double a, double b, double c) { return a * b + c; }
  template <bool Subnormals>
  GRADKERN_HOST_DEVICE static double exp_of_negative(double x) {
    return std::exp(x);
  }
};

struct cell {
  index_t channel;
  offsets at;
};

/// The cells that share their moments.
struct set {
  index_t sample, number;  // the number of its group or position
  std::vector<cell> cells;

  template <class Term>
  double mean_of(const Term& term) const {
    const double sum = compensated_sum(cells.size(), [&](std::size_t i) { return term(cells[i]); });
    return sum / static_cast<double>(cells.size());
  }

  template <class T, class Double>
  Double* entry(const cell_grid& grid, const norm_inputs<T>& in,
                const moments_table<Double>& table) const {
    const bool by_position = in.sets == sets_of::positions;
    return table.data +
           (by_position ? grid.locate(0, 0, number)[of_moments] : table.offset(sample, number));
  }
};

template <class T, class Visit>
void for_each_set(const cell_grid& grid, const norm_inputs<T>& in, const Visit& visit) {
  if (grid.cells() == 0) return;
  const bool by_position = in.sets == sets_of::positions;
  const index_t count = by_position ? grid.positions() : grid.channels.size / in.group;
  for (index_t sample = 0; sample < grid.samples.size; ++sample) {
    for (index_t number = 0; number < count; ++number) {
      const interval channels = by_position ? interval{0, grid.channels.size}
                                            : piece(number, in.group, grid.channels.size);
      const interval positions =
          by_position ? interval{number, number + 1} : interval{0, grid.positions()};
      set own{sample, number, {}};
      for (index_t c = channels.begin; c < channels.end; ++c) {
        for (index_t i = positions.begin; i < positions.end; ++i) {
          own.cells.push_back({c, grid.locate(sample, c, i)});
        }
      }
      visit(own);
    }
  }
}

/// A set's cells on their way to the activation.
template <class T>
struct normalised_set {
  /// Takes the moments from wherever the problem says, or measures them if `measures` is set.
  normalised_set(const cell_grid& grid, const norm_inputs<T>& inputs, const set& own, bool measures)
      : in(inputs) {
    if (in.source == moments_from::nowhere) return;
    if (in.source == moments_from::running) {
      mean = value_at(in.running_mean, own.number);
      variance = value_at(in.running_variance, own.number);
    } else if (measures) {
      const double first = x(own.cells[0]);
      if (in.centered) mean = first + own.mean_of([&](const cell& c) { return x(c) - first; });
      variance = own.mean_of([&](const cell& c) { return (x(c) - mean) * (x(c) - mean); });
      if (std::isinf(variance)) variance = NAN;
    } else {
      const double* entry = own.entry(grid, in, in.moments);
      mean = entry[0];
      variance = entry[in.moments.to_variance];
    }
    deviation = std::sqrt(variance + in.eps);
  }

  double x(const cell& c) const { return widen(in.x[c.at[of_x]]); }
  double u(const cell& c) const { return (x(c) - mean) / deviation; }
  double scale(const cell& c) const { return value_at(in.scale, c.channel, 1); }
  double z(const cell& c) const {
    const double affine = u(c) * scale(c) + value_at(in.shift, c.channel, -0.0F);
    return in.residual != nullptr ? affine + widen(in.residual[c.at[of_residual]]) : affine;
  }

  const norm_inputs<T>& in;
  double mean = 0, variance = 0, deviation = 1;
};

}  // namespace plain

template <class T>
void run(const reference& /*on*/, const forward_problem<T>& p) {
  if (p.grid.cells() == 0) return zero_empty_sets(p);
  const activations::activation_of<double> function(p.activation);
  const auto channels = static_cast<std::size_t>(p.grid.channels.size);
  std::vector<double> means(channels);
  std::vector<double> variances(channels);
  plain::for_each_set(p.grid, p.in, [&](const plain::set& own) {
    const plain::normalised_set<T> set(p.grid, p.in, own, p.in.source == moments_from::input);
    if (p.measured.data != nullptr) {
      double* entry = own.entry(p.grid, p.in, p.measured);
      entry[0] = set.mean;
      entry[p.measured.to_variance] = set.variance;
    }
    if (p.running.wanted) {
      const auto count = static_cast<double>(own.cells.size());
      means[static_cast<std::size_t>(own.number)] += set.mean;
      variances[static_cast<std::size_t>(own.number)] += set.variance * count / (count - 1);
    }
    if (!p.grid.has[of_out]) return;
    for (const plain::cell& c : own.cells) {
      function.template visit<plain::math>(
          [&](const auto& f) { p.y[c.at[of_out]] = static_cast<T>(f.value(set.z(c))); });
    }
  });
  const auto update = [&](const channel_values<T>& running, const std::vector<double>& sums) {
    const double weight = p.running.momentum;
    index_t c = 0;
    for (const double sum : sums) {
      const double fresh = sum / static_cast<double>(p.grid.samples.size);
      set_value(running, c, (1 - weight) * value_at(running, c) + weight * fresh);
      ++c;
    }
  };
  update(p.running.mean, means);
  update(p.running.variance, variances);
}

template <class T>
void run(const reference& /*on*/, const backward_problem<T>& p) {
  const activations::activation_of<double> function(p.activation);
  std::vector<long double> dscale(static_cast<std::size_t>(p.grid.channels.size));
  std::vector<long double> dshift(dscale.size());
  plain::for_each_set(p.grid, p.in, [&](const plain::set& own) {
    const plain::normalised_set<T> set(p.grid, p.in, own, false);
    const auto dz = [&](const plain::cell& c) {
      double result = widen(p.dy[c.at[of_dy]]);
      function.template visit<plain::math>(
          [&](const auto& f) { result = f.gradient(result, set.z(c)); });
      return result;
    };
    const auto g = [&](const plain::cell& c) { return set.scale(c) * dz(c); };
    const bool through_moments = p.in.source == moments_from::input;
    // What a cell adds to sum(dz) or sum(dz u). Known sums are spread evenly over the positions.
    const auto term = [&](const plain::cell& c, int which) {
      if (!p.sums.present()) return which == 0 ? dz(c) : dz(c) * set.u(c);
      return p.sums.at(own.sample, c.channel, which) / static_cast<double>(p.grid.positions());
    };
    const auto scaled_mean = [&](int which) {
      return own.mean_of([&](const plain::cell& c) { return set.scale(c) * term(c, which); });
    };
    const double mean_g = p.in.centered ? scaled_mean(0) : 0;
    const double mean_gu = scaled_mean(1);
    for (const plain::cell& c : own.cells) {
      const double own_dz = dz(c);
      dscale[static_cast<std::size_t>(c.channel)] += term(c, 1);
      dshift[static_cast<std::size_t>(c.channel)] += term(c, 0);
      const double du = through_moments ? g(c) - mean_g - set.u(c) * mean_gu : g(c);
      p.dx[c.at[of_out]] = static_cast<T>(du / set.deviation);
      if (p.dresidual != nullptr) p.dresidual[c.at[of_dresidual]] = static_cast<T>(own_dz);
    }
  });
  for (std::size_t c = 0; c < dscale.size(); ++c) {
    set_value(p.dscale, static_cast<index_t>(c), static_cast<double>(dscale[c]));
    set_value(p.dshift, static_cast<index_t>(c), static_cast<double>(dshift[c]));
  }
}

}  // namespace gradkern::detail::norms
