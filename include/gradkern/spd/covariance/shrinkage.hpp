// Shrinks a covariance S towards μ I, where μ is its mean eigenvalue, or towards its diagonal. The
// amount is given, or estimated by the rule of Ledoit and Wolf (2004) or by the oracle
// approximating shrinkage of Chen, Wiesel, Eldar and Hero (2010).
#pragma once

#include "gradkern/ops/spd/params.hpp"
#include "gradkern/spd/linalg/matrix.hpp"

namespace gradkern::detail::spd {

/// A `shrinkage` and its target, in a form that device code can read.
struct shrinkage_rule {
  shrinkage_rule(const covariance_params& given)
      : amount(given.shrinkage.amount),
        estimated(given.shrinkage.estimator.has_value()),
        is_oas(given.shrinkage.estimator == oas),
        to_diagonal(given.target == shrinkage_target::diagonal) {}

  /// Whether it needs moments of the samples' energy, Σ weight z² over the channels.
  GRADKERN_HOST_DEVICE bool uses_energy() const { return estimated && !is_oas; }

  /// Whether the weights in that energy depend on the variances, which must then be found first.
  GRADKERN_HOST_DEVICE bool weighs_channels() const { return uses_energy() && to_diagonal; }

  /// A channel's weight in an estimator's norms. A flat channel has no correlations, and is left
  /// out.
  GRADKERN_HOST_DEVICE double weight(double variance) const {
    if (!to_diagonal) return 1;
    return variance >= f64_min ? 1 / variance : 0;
  }

  double amount;
  bool estimated;
  bool is_oas;
  bool to_diagonal;
};

/// Each estimator's amount is N / (k ‖S - target‖²), held between 0 and 1, as in scikit-learn:
///
///     Ledoit-Wolf   N = q - ‖S‖², for the mean q of the squared energies   k = samples
///     OAS           N = ‖S‖² + trace² S                                    k = samples + 1
///
/// Towards the diagonal, the weights make these the formulas of the correlation matrix. So the
/// amount does not depend on any channel's unit.
template <class Real>
class shrinker {
 public:
  GRADKERN_HOST_DEVICE shrinker(const shrinkage_rule& rule, const matrix<Real>& s, double fourth,
                                index_t samples)
      : rule_(rule),
        s_(s),
        n_(static_cast<double>(s.rows)),
        mean_(trace(s) / n_),
        amount_(rule.amount) {
    if (!rule.estimated || s.rows < 2) return;
    spread_ = squared_norm([&](index_t i, index_t j) { return deviation(i, j); });
    denominator_ = static_cast<double>(rule.is_oas ? samples + 1 : samples) * spread_;
    const double size = squared_norm([&](index_t i, index_t j) -> double { return s(i, j); });
    double total = 0;
    for (index_t i = 0; i < s.rows; ++i) total += weight(i) * s(i, i);
    const double numerator = rule.is_oas ? size + total * total : fourth - size;
    // An S that is its target already is the same at any amount.
    const double idle = rule.is_oas ? 1 : 0;
    amount_ = spread_ > 0 ? min(max(numerator / denominator_, 0.0), 1.0) : idle;
    varies_ = amount_ > 0 && amount_ < 1;
  }

  GRADKERN_HOST_DEVICE double amount() const { return amount_; }

  /// An element of the result.
  GRADKERN_HOST_DEVICE double operator()(index_t i, index_t j) const {
    return shrink(s_, mean_, i, j);
  }

  /// Turns the result's symmetric gradient into the gradient of S, in place, and returns the
  /// gradient of q. `channel_fourth` has each channel's mean of energy z², and is read only if the
  /// rule `uses_energy`.
  GRADKERN_HOST_DEVICE double pull_back(const matrix<Real>& gradient,
                                        const matrix<Real>& channel_fourth) const {
    const double mean = trace(gradient) / n_;
    const auto along = [&](index_t i, index_t j) { return gradient(i, j) * deviation(i, j); };
    const double damount = varies_ ? -sum_over(s_, along) : 0;
    fill(gradient, [&](index_t i, index_t j) {
      // At a fixed amount, shrinking is linear and is its own adjoint.
      const double direct = shrink(gradient, mean, i, j);
      if (!varies_) return direct;
      const bool weighs = rule_.to_diagonal && i == j;
      return direct + damount * (weighs ? variance_slope(i, channel_fourth) : amount_slope(i, j));
    });
    return varies_ && rule_.uses_energy() ? damount / denominator_ : 0;
  }

 private:
  GRADKERN_HOST_DEVICE double weight(index_t i) const { return rule_.weight(s_(i, i)); }

  template <class Element>
  GRADKERN_HOST_DEVICE double squared_norm(const Element& element) const {
    return sum_over(s_, [&](index_t i, index_t j) {
      return (weight(i) * element(i, j)) * (weight(j) * element(i, j));
    });
  }

  /// An element of `m` after shrinking, given the mean of its diagonal.
  GRADKERN_HOST_DEVICE double shrink(const matrix<Real>& m, double mean, index_t i,
                                     index_t j) const {
    if (i == j && rule_.to_diagonal) return m(i, i);
    return (1 - amount_) * m(i, j) + (i == j ? amount_ * mean : 0);
  }

  GRADKERN_HOST_DEVICE double deviation(index_t i, index_t j) const {
    if (i != j) return s_(i, j);
    return rule_.to_diagonal ? 0 : s_(i, i) - mean_;
  }

  /// The derivative of the amount along an element of S, at fixed weights.
  GRADKERN_HOST_DEVICE double amount_slope(index_t i, index_t j) const {
    const double of_numerator = rule_.is_oas ? s_(i, j) + (i == j ? n_ * mean_ : 0) : -s_(i, j);
    const double slope = 2 * (of_numerator / denominator_ - amount_ * deviation(i, j) / spread_);
    return slope * weight(i) * weight(j);
  }

  /// The same along a variance, which acts only through its channel's weight.
  GRADKERN_HOST_DEVICE double variance_slope(index_t i, const matrix<Real>& channel_fourth) const {
    double sum = rule_.uses_energy() ? 2 * weight(i) * channel_fourth[i] / denominator_ : 0;
    for (index_t j = 0; j < s_.rows; ++j) sum += j == i ? 0 : s_(i, j) * amount_slope(i, j);
    return -weight(i) * sum;
  }

  shrinkage_rule rule_;
  matrix<Real> s_;
  double n_;
  double mean_;
  double amount_;
  double spread_ = 0;
  double denominator_ = 0;
  bool varies_ = false;
};

}  // namespace gradkern::detail::spd
