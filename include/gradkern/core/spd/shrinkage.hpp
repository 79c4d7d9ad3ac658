// Shrinks a covariance S towards μ I, where μ is its mean eigenvalue.
#pragma once

#include "gradkern/core/spd/matrix.hpp"
#include "gradkern/core/spd/params.hpp"

namespace gradkern::detail::spd {

/// A `shrinkage`, in a form that device code can read.
struct shrinkage_rule {
  shrinkage_rule(const shrinkage& given)
      : amount(given.amount),
        estimated(given.estimator.has_value()),
        is_oas(given.estimator == oas) {}

  double amount;
  bool estimated;
  bool is_oas;
};

/// Each estimator's amount is N / (k ‖S - μ I‖²), held between 0 and 1, as in scikit-learn:
///
///     Ledoit-Wolf   N = q - ‖S‖², for the mean q of the samples' ‖z‖⁴   k = samples
///     OAS           N = ‖S‖² + trace² S                                 k = samples + 1
template <class Real>
class shrinker {
 public:
  GRADKERN_HOST_DEVICE shrinker(const shrinkage_rule& rule, const matrix<Real>& s, double fourth,
                                index_t samples)
      : s_(s),
        n_(static_cast<double>(s.rows)),
        mean_(trace(s) / n_),
        is_oas_(rule.is_oas),
        amount_(rule.amount) {
    if (!rule.estimated || s.rows < 2) return;
    spread_ = sum_over(s, [&](index_t i, index_t j) { return deviation(i, j) * deviation(i, j); });
    denominator_ = static_cast<double>(is_oas_ ? samples + 1 : samples) * spread_;
    const double numerator = is_oas_ ? dot(s, s) + trace(s) * trace(s) : fourth - dot(s, s);
    // An S that is μ I already is the same at any amount.
    const double idle = is_oas_ ? 1 : 0;
    amount_ = spread_ > 0 ? min(max(numerator / denominator_, 0.0), 1.0) : idle;
    varies_ = amount_ > 0 && amount_ < 1;
  }

  GRADKERN_HOST_DEVICE double amount() const { return amount_; }

  /// An element of the result.
  GRADKERN_HOST_DEVICE double operator()(index_t i, index_t j) const {
    return (1 - amount_) * s_(i, j) + (i == j ? amount_ * mean_ : 0);
  }

  /// Turns the result's symmetric gradient into that of S, in place. Returns that of q.
  GRADKERN_HOST_DEVICE double pull_back(const matrix<Real>& gradient) const {
    const double total = trace(gradient);
    const auto along = [&](index_t i, index_t j) { return gradient(i, j) * deviation(i, j); };
    const double damount = varies_ ? -sum_over(s_, along) : 0;
    fill(gradient, [&](index_t i, index_t j) {
      const double direct = (1 - amount_) * gradient(i, j) + (i == j ? amount_ * total / n_ : 0);
      return varies_ ? direct + damount * amount_slope(i, j) : direct;
    });
    return varies_ && !is_oas_ ? damount / denominator_ : 0;
  }

 private:
  GRADKERN_HOST_DEVICE double deviation(index_t i, index_t j) const {
    return s_(i, j) - (i == j ? mean_ : 0);
  }

  GRADKERN_HOST_DEVICE double amount_slope(index_t i, index_t j) const {
    const double of_numerator = is_oas_ ? s_(i, j) + (i == j ? n_ * mean_ : 0) : -s_(i, j);
    return 2 * (of_numerator / denominator_ - amount_ * deviation(i, j) / spread_);
  }

  matrix<Real> s_;
  double n_;
  double mean_;
  bool is_oas_;
  double amount_;
  double spread_ = 0;
  double denominator_ = 0;
  bool varies_ = false;
};

}  // namespace gradkern::detail::spd
