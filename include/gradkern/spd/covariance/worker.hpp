// The covariance of each trial on the host, and its gradient, around a back end's passes over the
// samples. `Passes` has:
//
//   Passes(arena&, channels)     takes its scratch memory
//   find_mean(x, m)              sets m.mean, and returns the largest |x - m.origin| not masked
//   accumulate(x, m, wanted)     sets the moments of the orders that are wanted
//   scatter(x, m, gradients)     writes the gradients of each sample and its weight
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "gradkern/ops/spd/covariance_problem.hpp"
#include "gradkern/spd/batching/failure.hpp"
#include "gradkern/spd/covariance/moments.hpp"

namespace gradkern::detail::spd {

/// The last two axes of `all`, at one trial.
template <class T>
matrix<T> trial_of(const view<T>& all, index_t trial) {
  const index_t size = all.size(-2) * all.size(-1);
  return {size > 0 ? &all.flat(trial * size) : nullptr, all.size(-2), all.size(-1), all.stride(-2),
          all.stride(-1)};
}

/// The last axis of `all`, at one trial of `batch`.
template <class T>
matrix<T> row_of(const optional_view<T>& all, index_t trial, const shape& batch) {
  if (!all) return {};
  const array rows("", "", *all, entry_kind::vector);
  return entry_at<T>(rows, rows.position(trial, batch)).transposed();
}

/// This check reads elements, so a back end makes it, and not the call. A GPU has its own.
template <class T>
void check_weights(const covariance_problem<T>& p) {
  if (!p.weights) return;
  for (index_t first = 0; first < p.weights->size(); first += p.samples) {
    const T* row = &p.weights->flat(first);
    for (index_t t = 0; t < p.samples; ++t) {
      const double weight = row[t * p.weights->stride(-1)];
      if (weight >= 0 && weight <= f64_max) continue;
      refuse(p.operation, "weights holds ", weight, ", but each must be finite and 0 or more");
    }
  }
}

/// One thread's share of a call.
template <class Passes>
class covariance_worker {
 public:
  covariance_worker(arena& memory, index_t channels)
      : passes_(memory, channels),
        m_{take(memory, channels, 1), take(memory, channels, 1), take(memory, channels, channels),
           take(memory, channels, 1), take(memory, channels, 1), take(memory, channels, 1)},
        gradient_(take(memory, channels, channels)) {}

  static index_t bytes(index_t channels) {
    arena measure;
    [[maybe_unused]] const covariance_worker dry(measure, channels);
    return measure.bytes();
  }

  template <class T>
  failure run(const covariance_problem<T>& p, index_t trial) {
    trial_samples<T> x{trial_of(p.x, trial), row_of(p.weights, trial, p.batch), {}};
    const index_t heaviest = count_samples(x);
    if (x.is_weighted() && !x.count.suffices(shrinkage_rule(p.params).counts_samples()))
      return spoil(p, trial, spd_status::too_few_samples);
    if (!centre(x, heaviest, p.params.assume_centered))
      return spoil(p, trial, spd_status::non_finite);
    if (p.needs_moments()) {
      find_moments(x, p.params);
    } else {
      set_all(m_.second, 0);
    }
    const shrinker<double> shrunk(p.params, m_.second, m_.fourth, x.count);
    p.y ? forward(p, trial, shrunk) : backward(p, trial, x, shrunk);
    return {spd_status::ok, "x", trial};
  }

 private:
  static matrix<double> take(arena& memory, index_t rows, index_t cols) {
    return {memory.take<double>(rows, cols), rows, cols};
  }

  /// The power of two at or under `magnitude`, but a normal number.
  static double unit_of(double magnitude) {
    return std::ldexp(1.0, std::ilogb(std::max(magnitude, f64_min)));
  }

  /// Sets `x.count`, and returns the first of the heaviest samples.
  template <class T>
  static index_t count_samples(trial_samples<T>& x) {
    if (!x.is_weighted()) {
      x.count.sum = static_cast<double>(x.cols);
      return 0;
    }
    index_t heaviest = 0;
    for (index_t t = 1; t < x.cols; ++t) {
      if (x.weights(0, t) > x.weights(0, heaviest)) heaviest = t;
    }
    x.count.scale = 1 / unit_of(x.weights(0, heaviest));
    double compensation = 0;
    for (index_t t = 0; t < x.cols; ++t) add_compensated(x.count.sum, compensation, x.count_of(t));
    return heaviest;
  }

  /// Gives a bad trial its results.
  template <class T>
  static failure spoil(const covariance_problem<T>& p, index_t trial, spd_status cause) {
    const auto bad = [](index_t, index_t) { return std::numeric_limits<T>::quiet_NaN(); };
    if (p.y || p.dx) fill(trial_of(p.y ? *p.y : *p.dx, trial), bad);
    fill(row_of(p.dweights, trial, p.batch), bad);
    if (p.amounts) p.amounts->flat(trial) = bad(0, 0);
    return {cause, "x", trial};
  }

  /// Finds the origin, mean and unit of a trial, and returns whether it is finite.
  template <class T>
  bool centre(const trial_samples<T>& x, index_t origin, bool assume_centered) {
    fill(m_.origin, [&](index_t c, index_t) { return assume_centered ? 0 : double{x(c, origin)}; });
    const double largest = passes_.find_mean(x, m_);
    for (index_t c = 0; c < x.rows; ++c) {
      if (!std::isfinite(m_.mean[c])) return false;
    }
    if (assume_centered) set_all(m_.mean, 0);
    m_.unit = unit_of(largest);
    return true;
  }

  template <class T>
  void find_moments(const trial_samples<T>& x, const shrinkage_rule& rule) {
    // Weights that depend on the variances put the higher moments in a pass of their own.
    const bool later = rule.weighs_channels();
    set_all(m_.weights, 1);
    passes_.accumulate(x, m_, {.second = true, .higher = rule.uses_energy() && !later});
    if (!later) return;
    fill_vector(m_.weights, [&](index_t c) { return rule.weight(m_.second(c, c)); });
    passes_.accumulate(x, m_, {.higher = true});
  }

  template <class T>
  void forward(const covariance_problem<T>& p, index_t trial, const shrinker<double>& shrunk) {
    fill_symmetric(trial_of(*p.y, trial), [&](index_t i, index_t j) {
      return static_cast<T>(shrunk(i, j) * m_.unit * m_.unit);
    });
    if (p.amounts) p.amounts->flat(trial) = static_cast<T>(shrunk.amount());
  }

  template <class T>
  void backward(const covariance_problem<T>& p, index_t trial, const trial_samples<T>& x,
                const shrinker<double>& shrunk) {
    // The third moment is what centring takes off the cubic term.
    if (p.params.assume_centered) set_all(m_.third, 0);
    const matrix<const T> dy = trial_of(*p.dy, trial);
    fill(gradient_, [&](index_t i, index_t j) { return double{dy(i, j)}; });
    passes_.scatter(x, m_,
                    sample_gradients<T>{shrunk.pull_back(gradient_, m_.channel_fourth), gradient_,
                                        p.dx ? trial_of(*p.dx, trial) : matrix<T>{},
                                        row_of(p.dweights, trial, p.batch)});
  }

  Passes passes_;
  moments m_;
  matrix<double> gradient_;
};

}  // namespace gradkern::detail::spd
