// Shrinks a covariance S towards μ I, where μ is its mean eigenvalue, or towards its diagonal. The
// amount is given, or estimated by the rule of Ledoit and Wolf (2004) or by the oracle
// approximating shrinkage of Chen, Wiesel, Eldar and Hero (2010).
#pragma once

#include "gradkern/ops/spd/params.hpp"
#include "gradkern/spd/covariance/count.hpp"
#include "gradkern/spd/linalg/shrunk_matrix.hpp"

namespace gradkern::detail::spd {

/// The `covariance_params` that shape the estimate, in a form that device code can read.
struct shrinkage_rule {
  shrinkage_rule(const covariance_params& given)
      : amount(given.shrinkage.amount),
        estimated(given.shrinkage.estimator.has_value()),
        is_oas(given.shrinkage.estimator == oas),
        to_diagonal(given.target == shrinkage_target::diagonal),
        unbiased(given.unbiased) {}

  /// Whether the result depends on the number of samples, and not only on their moments.
  GRADKERN_HOST_DEVICE bool counts_samples() const { return estimated || unbiased; }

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
  bool unbiased;
};

/// With G as `shrinker::pull_back` leaves it, and a sample's energy e, its gradients are
///
///     of the sample   count unit (G z + cubic weights ∘ (e z - third))
///     of its count    unit² (offset + z · (G z / 2 + cubic weights ∘ (e z / 4 - third)))
struct sample_slopes {
  double cubic = 0;
  double offset = 0;
};

/// Each estimator's amount is N / (k ‖S - target‖²), held between 0 and 1, as in scikit-learn:
///
///     Ledoit-Wolf   N = q - ‖S‖², for the mean q of the squared energies   k = samples
///     OAS           N = ‖S‖² + trace² S                                    k = samples + 1
///
/// Towards the diagonal, the weights make these the formulas of the correlation matrix. So the
/// amount does not depend on any channel's unit. `samples` is the total of the samples' own
/// weights.
template <class Real>
class shrinker {
 public:
  GRADKERN_HOST_DEVICE shrinker(const shrinkage_rule& rule, const matrix<Real>& s, double fourth,
                                const sample_count& count)
      : rule_(rule),
        s_(s),
        shrunk_(s, rule.to_diagonal, rule.amount),
        fourth_(fourth),
        count_(count) {
    if (!rule.estimated || s.rows < 2) return;
    spread_ = squared_norm([&](index_t i, index_t j) -> double { return shrunk_.deviation(i, j); });
    denominator_ = (count.total() + (rule.is_oas ? 1 : 0)) * spread_;
    const double size = squared_norm([&](index_t i, index_t j) -> double { return s(i, j); });
    double total = 0;
    for (index_t i = 0; i < s.rows; ++i) total += weight(i) * s(i, i);
    const double numerator = rule.is_oas ? size + total * total : fourth - size;
    // An S that is its target already is the same at any amount.
    const double idle = rule.is_oas ? 1 : 0;
    shrunk_.amount = spread_ > 0 ? min(max(numerator / denominator_, 0.0), 1.0) : idle;
    varies_ = amount() > 0 && amount() < 1;
  }

  GRADKERN_HOST_DEVICE double amount() const { return shrunk_.amount; }

  /// An element of the result.
  GRADKERN_HOST_DEVICE double operator()(index_t i, index_t j) const {
    return correction_ * shrunk_(i, j);
  }

  /// Turns the result's gradient `g`, in place, into the G of `sample_slopes`. That is the gradient
  /// of S times 2 / Σ count, the factor in the derivative of the mean of z zᵀ. `channel_fourth` has
  /// each channel's mean of energy z², and is read only if the rule `uses_energy`.
  GRADKERN_HOST_DEVICE sample_slopes pull_back(const matrix<Real>& g,
                                               const matrix<Real>& channel_fourth) const {
    const double factor = correction_ / count_.sum;
    fill_symmetric(g, [&](index_t i, index_t j) { return factor * g(i, j) + factor * g(j, i); });
    const double damount = varies_ ? double{shrunk_.amount_gradient(g)} : 0;
    const double fall = fall_with_total(g, damount);
    const shrunk_matrix<Real> direct(g, rule_.to_diagonal, amount());
    fill(g, [&](index_t i, index_t j) -> double {
      if (!varies_) return direct(i, j);
      const bool weighs = rule_.to_diagonal && i == j;
      return direct(i, j) +
             damount * (weighs ? variance_slope(i, channel_fourth) : amount_slope(i, j));
    });
    const double dfourth = varies_ && rule_.uses_energy() ? damount / denominator_ : 0;
    // As one count rises, every sample's share of the moments falls.
    const double diluted = dot(g, s_) + dfourth * fourth_;
    // The derivative of the mean of energy² has twice the factor above.
    return {2 * dfourth, -0.5 * (diluted + fall)};
  }

 private:
  GRADKERN_HOST_DEVICE double weight(index_t i) const { return rule_.weight(s_(i, i)); }

  template <class Element>
  GRADKERN_HOST_DEVICE double squared_norm(const Element& element) const {
    return sum_over(s_, [&](index_t i, index_t j) {
      return (weight(i) * element(i, j)) * (weight(j) * element(i, j));
    });
  }

  /// How fast the loss falls with the logarithm of the total weight, at fixed moments.
  GRADKERN_HOST_DEVICE double fall_with_total(const matrix<Real>& g, double damount) const {
    const double total = count_.total();
    const double by_amount = damount * amount() / (rule_.is_oas ? 1 + 1 / total : 1);
    if (!rule_.unbiased) return by_amount;
    return by_amount + sum_over(s_, [&](index_t i, index_t j) { return g(i, j) * shrunk_(i, j); }) /
                           (total - 1);
  }

  /// The derivative of the amount along an element of S, at fixed weights.
  GRADKERN_HOST_DEVICE double amount_slope(index_t i, index_t j) const {
    const double of_trace = i == j ? static_cast<double>(s_.rows) * shrunk_.mean : 0;
    const double of_numerator = rule_.is_oas ? s_(i, j) + of_trace : -s_(i, j);
    const double slope =
        2 * (of_numerator / denominator_ - amount() * shrunk_.deviation(i, j) / spread_);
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
  shrunk_matrix<Real> shrunk_;
  double fourth_;
  sample_count count_;
  /// Bessel's, in a form that bears an infinite total.
  double correction_ = rule_.unbiased ? 1 + 1 / (count_.total() - 1) : 1;
  double spread_ = 0;
  double denominator_ = 0;
  bool varies_ = false;
};

}  // namespace gradkern::detail::spd
