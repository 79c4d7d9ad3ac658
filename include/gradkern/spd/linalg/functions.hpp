// The scalar functions behind U f(Λ) Uᵀ. Each is a small struct with a `value` and a
// `divided_difference`, which is all that a matrix function and its gradient need.
//
// `divided_difference(high, low)` is (f(high) - f(low)) / (high - low), and f' at a tie. Each is
// written in a form that does not cancel, so none needs a threshold, which would depend on the
// units.
#pragma once

#include "gradkern/spd/linalg/numbers.hpp"

namespace gradkern::detail::spd {

/// ln(high / low), accurate however close or far apart they are.
template <class Real>
GRADKERN_HOST_DEVICE Real log_ratio(Real high, Real low) {
  const Real excess = (high - low) / low;
  const auto overflowed = excess > Real(f64_max);
  if (any(overflowed)) return select(overflowed, log(high) - log(low), log1p(excess));
  return log1p(excess);
}

template <class Real>
struct identity {
  GRADKERN_HOST_DEVICE Real value(Real x) const { return x; }
  GRADKERN_HOST_DEVICE Real divided_difference(Real /*high*/, Real /*low*/) const {
    return Real(1.0);
  }
};

template <class Real>
struct logarithm {
  GRADKERN_HOST_DEVICE Real value(Real x) const { return log(x); }
  GRADKERN_HOST_DEVICE Real divided_difference(Real high, Real low) const {
    return select(high == low, 1.0 / low, log_ratio(high, low) / (high - low));
  }

  /// The same, given `rise` = ln high - ln low, which spares a logarithm for each pair. Where the
  /// two are close, `rise` has cancelled. There it sums the series of ln(high / low) = 2 atanh(z),
  /// for z = (high - low) / (high + low).
  GRADKERN_HOST_DEVICE Real divided_difference(Real high, Real low, Real rise) const {
    const Real gap = high - low;
    const Real middle = 0.5 * high + 0.5 * low;
    const auto near = gap < 0.2 * middle;
    const Real inverse = 1.0 / select(near, middle, gap);
    const Real z = 0.5 * gap * inverse;
    const Real s = z * z;
    const Real ss = s * s;
    const Real even = 1.0 + ss * (1.0 / 5 + ss * (1.0 / 9 + ss * (1.0 / 13)));
    const Real odd = 1.0 / 3 + ss * (1.0 / 7 + ss * (1.0 / 11 + ss * (1.0 / 15)));
    return inverse * select(near, even + s * odd, rise);
  }
};

template <class Real>
struct exponential {
  GRADKERN_HOST_DEVICE Real value(Real x) const { return exp(x); }
  GRADKERN_HOST_DEVICE Real divided_difference(Real high, Real low) const {
    return exp(high) * select(high == low, Real(1.0), expm1(low - high) / (low - high));
  }
};

template <class Real>
struct square_root {
  GRADKERN_HOST_DEVICE Real value(Real x) const { return sqrt(x); }
  GRADKERN_HOST_DEVICE Real divided_difference(Real high, Real low) const {
    return 1.0 / (sqrt(high) + sqrt(low));
  }
};

template <class Real>
struct inverse_square_root {
  GRADKERN_HOST_DEVICE Real value(Real x) const { return 1.0 / sqrt(x); }
  GRADKERN_HOST_DEVICE Real divided_difference(Real high, Real low) const {
    return -1.0 / (sqrt(high) * sqrt(low)) / (sqrt(high) + sqrt(low));
  }
};

template <class Real>
struct power {
  Real exponent;

  GRADKERN_HOST_DEVICE Real value(Real x) const { return pow(x, exponent); }
  GRADKERN_HOST_DEVICE Real divided_difference(Real high, Real low) const {
    // Factoring out the larger power leaves a term in (-1, 0], which cannot overflow.
    const auto falling = exponent < Real(0.0);
    const Real larger = value(select(falling, low, high));
    const Real drop = expm1(-abs(exponent) * log_ratio(high, low)) / (high - low);
    return larger * select(high == low, exponent / low, select(falling, drop, -drop));
  }
};

/// The divided difference of `f` at two numbers in either order.
template <class Function, class Real>
GRADKERN_HOST_DEVICE Real slope_between(const Function& f, Real a, Real b) {
  return f.divided_difference(max(a, b), min(a, b));
}

}  // namespace gradkern::detail::spd
