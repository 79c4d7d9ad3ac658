// A sum that stays accurate at any length.
#pragma once

#include <cmath>
#include <cstddef>

namespace gradkern::detail {

/// The sum of `term(i)`, by Neumaier's method: a plain one loses f64's accuracy on long rows.
template <class Term>
double compensated_sum(std::size_t count, const Term& term) {
  double sum = 0;
  double lost = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const double value = term(i);
    const double next = sum + value;
    lost += std::abs(sum) >= std::abs(value) ? (sum - next) + value : (value - next) + sum;
    sum = next;
  }
  return std::isfinite(sum) ? sum + lost : sum;
}

}  // namespace gradkern::detail
