// The covariance of each trial on the host, and its gradient, around a back end's passes over the
// samples. `Passes` has:
//
//   Passes(arena&, channels)     takes its scratch memory
//   find_mean(x, m)              sets m.mean, and returns the largest |x - m.origin|
//   accumulate(x, m, wanted)     sets the moments of the orders that are wanted
//   scatter(x, m, slopes, dx)    writes the gradient of each sample
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "gradkern/ops/spd/covariance_problem.hpp"
#include "gradkern/spd/batching/failure.hpp"
#include "gradkern/spd/covariance/moments.hpp"
#include "gradkern/spd/covariance/shrinkage.hpp"

namespace gradkern::detail::spd {

/// The last two axes of `all`, at one trial.
template <class T>
matrix<T> trial_of(const view<T>& all, index_t trial) {
  const index_t size = all.size(-2) * all.size(-1);
  return {size > 0 ? &all.flat(trial * size) : nullptr, all.size(-2), all.size(-1), all.stride(-2),
          all.stride(-1)};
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
    if (!centre(trial_of(p.x, trial), p.params.assume_centered)) {
      const T bad = std::numeric_limits<T>::quiet_NaN();
      fill(trial_of(p.y ? *p.y : *p.dx, trial), [&](index_t, index_t) { return bad; });
      if (p.amounts) p.amounts->flat(trial) = bad;
      return {spd_status::non_finite, "x", trial};
    }
    p.y ? forward(p, trial) : backward(p, trial);
    return {spd_status::ok, "x", trial};
  }

 private:
  static matrix<double> take(arena& memory, index_t rows, index_t cols) {
    return {memory.take<double>(rows, cols), rows, cols};
  }

  /// Finds the origin, mean and unit of a trial, and returns whether it is finite.
  template <class T>
  bool centre(const matrix<const T>& x, bool assume_centered) {
    fill(m_.origin, [&](index_t c, index_t) { return assume_centered ? 0 : double{x(c, 0)}; });
    const double largest = passes_.find_mean(x, m_);
    for (index_t c = 0; c < x.rows; ++c) {
      if (!std::isfinite(m_.mean[c])) return false;
    }
    if (assume_centered) set_all(m_.mean, 0);
    m_.unit = std::ldexp(1.0, std::ilogb(std::max(largest, std::numeric_limits<double>::min())));
    return true;
  }

  template <class T>
  void find_moments(const matrix<const T>& x, const shrinkage_rule& rule) {
    // Weights that depend on the variances put the higher moments in a pass of their own.
    const bool later = rule.weighs_channels();
    set_all(m_.weights, 1);
    passes_.accumulate(x, m_, {.second = true, .higher = rule.uses_energy() && !later});
    if (!later) return;
    fill_vector(m_.weights, [&](index_t c) { return rule.weight(m_.second(c, c)); });
    passes_.accumulate(x, m_, {.higher = true});
  }

  template <class T>
  void forward(const covariance_problem<T>& p, index_t trial) {
    find_moments(trial_of(p.x, trial), p.params);
    const shrinker<double> shrunk(p.params, m_.second, m_.fourth, p.samples);
    const double factor = p.correction();
    fill_symmetric(trial_of(*p.y, trial), [&](index_t i, index_t j) {
      return static_cast<T>(factor * shrunk(i, j) * m_.unit * m_.unit);
    });
    if (p.amounts) p.amounts->flat(trial) = static_cast<T>(shrunk.amount());
  }

  template <class T>
  void backward(const covariance_problem<T>& p, index_t trial) {
    const shrinkage_rule rule(p.params);
    const matrix<const T> x = trial_of(p.x, trial);
    const matrix<const T> dy = trial_of(*p.dy, trial);
    if (rule.estimated) {
      find_moments(x, rule);
    } else {
      set_all(m_.second, 0);  // a fixed amount's gradient does not depend on it
    }
    // The third moment is what centring takes off the cubic term.
    if (p.params.assume_centered) set_all(m_.third, 0);
    const double factor = p.correction() / static_cast<double>(p.samples);
    fill_symmetric(gradient_, [&](index_t i, index_t j) {
      return factor * double{dy(i, j)} + factor * double{dy(j, i)};
    });
    // `gradient_` is now 2 / samples times the symmetric part of dy, which is the factor in the
    // derivative of the mean of z zᵀ. The mean of energy² needs 4 / samples, hence the 2 below.
    const shrinker<double> shrunk(rule, m_.second, m_.fourth, p.samples);
    const double dfourth = shrunk.pull_back(gradient_, m_.channel_fourth);
    passes_.scatter(x, m_, {gradient_, 2 * dfourth}, trial_of(*p.dx, trial));
  }

  Passes passes_;
  moments m_;
  matrix<double> gradient_;
};

}  // namespace gradkern::detail::spd
