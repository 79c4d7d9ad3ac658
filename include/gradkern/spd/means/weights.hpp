// The weights of a mean's samples.
#pragma once

#include <cmath>

#include "gradkern/ops/spd/mean_problem.hpp"
#include "gradkern/spd/batching/transfer.hpp"

namespace gradkern::detail::spd {

/// Normalises weights. Their sum could overflow, so it is held as two factors: the largest weight,
/// and the total of the weights divided by that.
struct weight_divisor {
  double largest = 0;
  double total = 0;

  GRADKERN_HOST_DEVICE double divide(double x) const { return x / largest / total; }
};

/// The weight of sample `i` of mean number `mean`, before it is normalised.
inline double weight_of(const mean_problem& p, index_t mean, index_t i) {
  double value = 1;
  if (!p.weights.present) return value;
  visit_entry(p.weights, p.weights.position(mean * p.count + i, p.samples),
              [&](const auto& number) { value = static_cast<double>(number[0]); });
  return value;
}

/// Whether the weights of mean number `mean` are all 0.
inline bool is_empty_mean(const mean_problem& p, index_t mean) {
  for (index_t i = 0; i < p.count; ++i) {
    if (weight_of(p, mean, i) > 0) return false;
  }
  return true;
}

/// This check reads elements, so a back end makes it, and not the call. A GPU has its own.
inline void check_weights(const mean_problem& p) {
  for (index_t i = 0; p.weights.present && i < p.samples.count(); ++i) {
    const double value = weight_of(p, i / p.count, i % p.count);
    if (!std::isfinite(value) || value < 0) {
      refuse(p.operation, "weights holds ", value, ", but each must be finite and 0 or more");
    }
  }
}

}  // namespace gradkern::detail::spd
