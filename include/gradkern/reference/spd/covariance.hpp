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
  static double find_mean(const matrix<const T>& x, const moments& m) {
    double largest = 0;
    fill(m.mean, [&](index_t c, index_t) {
      return average(x.cols, [&](index_t t) {
        largest = std::max(largest, abs(x(c, t) - m.origin[c]));
        return x(c, t) - m.origin[c];
      });
    });
    return largest;
  }

  template <class T>
  static void accumulate(const matrix<const T>& x, moments& m, orders wanted) {
    if (wanted.second) {
      fill_symmetric(m.second, [&](index_t i, index_t j) {
        return average(x.cols, [&](index_t t) { return z(x, m, i, t) * z(x, m, j, t); });
      });
    }
    if (!wanted.higher) return;
    fill(m.third, [&](index_t c, index_t) {
      return average(x.cols, [&](index_t t) { return energy(x, m, t) * z(x, m, c, t); });
    });
    fill(m.channel_fourth, [&](index_t c, index_t) {
      return average(x.cols,
                     [&](index_t t) { return energy(x, m, t) * z(x, m, c, t) * z(x, m, c, t); });
    });
    m.fourth = average(x.cols, [&](index_t t) { return energy(x, m, t) * energy(x, m, t); });
  }

  template <class T>
  static void scatter(const matrix<const T>& x, const moments& m, const sample_jacobian& slopes,
                      const matrix<T>& dx) {
    fill(dx, [&](index_t c, index_t t) {
      double sum = 0;
      if (slopes.cubic != 0) {
        sum = slopes.cubic * m.weights[c] * (energy(x, m, t) * z(x, m, c, t) - m.third[c]);
      }
      for (index_t k = 0; k < x.rows; ++k) sum += slopes.linear(c, k) * z(x, m, k, t);
      return static_cast<T>(m.unit * sum);
    });
  }

 private:
  template <class Term>
  static double average(index_t count, const Term& term) {
    double sum = 0;
    double compensation = 0;
    for (index_t t = 0; t < count; ++t) add_compensated(sum, compensation, term(t));
    return sum / static_cast<double>(count);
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
