// The parameters and results of the SPD calls.
#pragma once

#include <concepts>
#include <optional>
#include <type_traits>
#include <variant>

#include "gradkern/core/view.hpp"
#include "gradkern/ops/spd/status.hpp"

namespace gradkern {

/// The outputs of `eigh`: values [..., n] and vectors [..., n, n]. It may stand for `x` in a
/// spectral function, so that forward and backward share one decomposition.
template <class T>
struct spectrum {
  view<const T> values;
  view<const T> vectors;
};

template <class T, class U>
spectrum(view<T>, view<U>) -> spectrum<std::remove_const_t<T>>;

/// The geometry of a distance, geodesic, map, tangent vector or mean, by pyRiemann's names.
enum class spd_metric {
  riemann,      ///< affine-invariant
  logeuclid,    ///< log-Euclidean
  logchol,      ///< log-Cholesky
  wasserstein,  ///< Bures-Wasserstein
  euclid,       ///< Euclidean, which takes any symmetric matrices
  logdet,       ///< the log-det distance, for distances only
};

// NOLINTBEGIN(readability-redundant-member-init)

struct spd_params {
  /// Raises the eigenvalues of each SPD argument to at least this, in the matrices' own units.
  /// Unset, only `reeig` and `logeig` have a floor, which is relative to each matrix.
  std::optional<double> eps{};
  /// Receives one entry per matrix, in place of a `numeric_error`. Shaped as the leading axes.
  optional_view<spd_status> status{};
  /// Reads each symmetric input as (x + xᵀ) / 2, and not from its lower triangle.
  bool symmetrize = false;
  /// A call that offers no choice of metric refuses any other.
  spd_metric metric = spd_metric::riemann;
};

namespace detail::spd {

/// An `int` that knows whether the caller has set it.
struct iteration_limit {
  iteration_limit() = default;
  constexpr iteration_limit(int given) : count(given), is_default(false) {}
  constexpr operator int() const { return count; }

  int count = 100;
  bool is_default = true;
};

}  // namespace detail::spd

struct mean_params {
  /// Set, it ends the call with the last iterate. Unset, a mean that needs over 100 is bad.
  detail::spd::iteration_limit max_iterations{};
  /// The residual at which to stop.
  double tolerance = 1e-8;
  std::optional<double> eps{};
  /// One entry per matrix that is averaged: [..., B].
  optional_view<spd_status> status{};
  /// A view [..., n, n] to start from, in place of the library's own estimate.
  std::variant<std::monostate, view<const float>, view<const double>> initial{};
  bool symmetrize = false;
  /// For `spd_mean`. Only `riemann` and `wasserstein` iterate.
  spd_metric metric = spd_metric::riemann;
};

/// The worst of the means of one call.
struct mean_result {
  int iterations = 0;
  /// The Frobenius norm of the weighted mean of the whitened log maps. NaN if a matrix was bad.
  double residual = 0;
  bool converged = true;
};

/// The ways to estimate an amount of shrinkage from the data.
enum class shrinkage_estimator {
  ledoit_wolf,
  oas,  ///< oracle approximating shrinkage
};
inline constexpr shrinkage_estimator ledoit_wolf = shrinkage_estimator::ledoit_wolf;
inline constexpr shrinkage_estimator oas = shrinkage_estimator::oas;

/// A fixed amount from 0 to 1, or `ledoit_wolf` or `oas` to estimate one for each matrix.
struct shrinkage {
  shrinkage(double fixed = 0) : amount(fixed) {}
  shrinkage(shrinkage_estimator from_data) : estimator(from_data) {}

  double amount = 0;
  std::optional<shrinkage_estimator> estimator{};
};

/// What a covariance S is shrunk towards.
enum class shrinkage_target {
  identity,  ///< times the mean variance, which suits channels in the same units
  diagonal,  ///< that of S, which keeps each variance, and suits channels in any units
};

struct covariance_params {
  gradkern::shrinkage shrinkage{};
  /// Leaves each channel's mean in.
  bool assume_centered = false;
  /// Divides by samples - 1, and not by samples.
  bool unbiased = false;
  /// Receives one entry per matrix, in place of a `numeric_error`. Shaped as the leading axes.
  optional_view<spd_status> status{};
  shrinkage_target target = shrinkage_target::identity;
};

struct subspace_params {
  /// The share of the largest eigenvalue, of the set's correlations, that a direction must exceed.
  std::optional<double> tolerance{};
  /// One entry per matrix of the set: [..., B].
  optional_view<spd_status> status{};
  bool symmetrize = false;
};

struct shrink_params {
  shrinkage_target target = shrinkage_target::identity;
  optional_view<spd_status> status{};
  bool symmetrize = false;
};
// NOLINTEND(readability-redundant-member-init)

namespace detail::spd {

template <class T>
struct matrices_or_spectrum {
  template <class U>
  requires std::same_as<std::remove_const_t<U>, T> matrices_or_spectrum(const view<U>& x)
      : matrices(x) {}
  matrices_or_spectrum(const spectrum<T>& x) : matrices(x.vectors), values(x.values) {}

  view<const T> matrices;
  optional_view<const T> values;
};

template <class T>
struct number_or_view {
  number_or_view(double given) : number(given) {}
  template <class U>
  requires std::same_as<std::remove_const_t<U>, T> number_or_view(const view<U>& given)
      : numbers(given) {}

  double number = 0;
  optional_view<const T> numbers;
};

}  // namespace detail::spd

/// The `x` of a spectral function: a view [..., n, n], or its `spectrum`.
template <class T>
using spectral_input =
    std::type_identity_t<detail::spd::matrices_or_spectrum<std::remove_const_t<T>>>;

/// A parameter such as the `t` of `geodesic`: one number, or a view that broadcasts with the
/// leading axes.
template <class T>
using scalar_input = std::type_identity_t<detail::spd::number_or_view<std::remove_const_t<T>>>;

}  // namespace gradkern
