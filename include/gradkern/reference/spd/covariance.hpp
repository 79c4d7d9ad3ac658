// The passes of covariance over a trial's samples, as plain loops.
#pragma once

#include <algorithm>
#include <cstddef>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/reference/backend.hpp"
#include "gradkern/spd/covariance/worker.hpp"

namespace gradkern::detail::spd {

class plain_passes {
 public:
  plain_passes(arena& /*memory*/, index_t /*channels*/) {}

  template <class T>
  static double find_mean(const trial_samples<T>& x, const moments& m) {
    double largest = 0;
    fill(m.mean, [&](index_t c, index_t) {
      return average(x, [&](index_t t) {
        largest = std::max(largest, abs(x(c, t) - m.origin[c]));
        return x(c, t) - m.origin[c];
      });
    });
    return largest;
  }

  template <class T>
  static void accumulate(const trial_samples<T>& x, moments& m, orders wanted) {
    if (wanted.second) {
      fill_symmetric(m.second, [&](index_t i, index_t j) {
        return average(x, [&](index_t t) { return z(x, m, i, t) * z(x, m, j, t); });
      });
    }
    if (!wanted.higher) return;
    fill(m.third, [&](index_t c, index_t) {
      return average(x, [&](index_t t) { return energy(x, m, t) * z(x, m, c, t); });
    });
    fill(m.channel_fourth, [&](index_t c, index_t) {
      return average(x, [&](index_t t) { return energy(x, m, t) * z(x, m, c, t) * z(x, m, c, t); });
    });
    m.fourth = average(x, [&](index_t t) { return energy(x, m, t) * energy(x, m, t); });
  }

  template <class T>
  static void scatter(const trial_samples<T>& x, const moments& m, const sample_gradients<T>& g) {
    const auto slope = [&](index_t c, index_t t, double of_linear, double of_energy) {
      double sum = 0;
      for (index_t k = 0; k < x.rows; ++k) sum += of_linear * g.linear(c, k) * z(x, m, k, t);
      if (g.cubic == 0) return sum;
      return sum +
             g.cubic * m.weights[c] * (of_energy * energy(x, m, t) * z(x, m, c, t) - m.third[c]);
    };
    fill(g.dx, [&](index_t c, index_t t) {
      return static_cast<T>(m.unit * counted(x.count_of(t), slope(c, t, 1, 1)));
    });
    fill(g.dweights, [&](index_t, index_t t) {
      double sum = g.offset;
      for (index_t c = 0; c < x.rows; ++c) sum += z(x, m, c, t) * slope(c, t, 0.5, 0.25);
      return x.count.template weight_gradient<T>(sum, m.unit, x.count_of(t));
    });
  }

 private:
  template <class T, class Term>
  static double average(const trial_samples<T>& x, const Term& term) {
    double sum = 0;
    double compensation = 0;
    for (index_t t = 0; t < x.cols; ++t) {
      if (x.count_of(t) > 0) add_compensated(sum, compensation, x.count_of(t) * term(t));
    }
    return sum / x.count.sum;
  }

  template <class T>
  static double z(const matrix<const T>& x, const moments& m, index_t c, index_t t) {
    return (x(c, t) - m.origin[c] - m.mean[c]) / m.unit;
  }

  template <class T>
  static double energy(const matrix<const T>& x, const moments& m, index_t t) {
    double sum = 0;
    for (index_t c = 0; c < x.rows; ++c) sum += m.weights[c] * z(x, m, c, t) * z(x, m, c, t);
    return sum;
  }
};

template <class T>
void run(const reference& /*on*/, const covariance_problem<T>& p) {
  using worker = covariance_worker<plain_passes>;
  check_weights(p);
  arena measure;
  [[maybe_unused]] const failure_log dry(measure, 1, p.params.status);
  const auto bytes = allocate_aligned<std::byte>(
      static_cast<std::size_t>(measure.bytes() + worker::bytes(p.channels)));
  arena memory(bytes.get());
  const failure_log log(memory, 1, p.params.status);
  worker only(memory, p.channels);
  log.clear();
  for (index_t trial = 0; trial < p.batch.count(); ++trial) log.note(0, only.run(p, trial));
  log.throw_first(p.operation, p.batch);
}

}  // namespace gradkern::detail::spd
