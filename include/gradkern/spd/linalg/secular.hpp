// The roots of the secular equation f(λ) = 1 + Σ wⱼ / (dⱼ - λ), for distinct ascending poles d and
// positive weights w. They are the eigenvalues of diag(d) + z zᵀ, with wⱼ = zⱼ². One lies between
// each two poles, and one beyond the last.
//
// A root is found as an offset from its nearest pole, the *origin*, so that its distance to every
// pole has full relative accuracy. Each step keeps the origin's term exactly, models the rest of f
// by a constant and one pole that match its value and two derivatives, and solves that quadratic.
// It converges cubically. Bisection takes over where a step would leave the bracket.
#pragma once

#include "gradkern/spd/linalg/numbers.hpp"

namespace gradkern::detail::spd {

/// Sums over poles at distances δ = d - λ.
template <class Real>
struct pole_sums {
  Real value = 0.0;      ///< of w / δ
  Real magnitude = 0.0;  ///< of |w / δ|
  Real slope = 0.0;      ///< of w / δ²
  Real curvature = 0.0;  ///< of w / δ³

  GRADKERN_HOST_DEVICE void add(const Real& weight, const Real& distance) {
    const Real inverse = 1.0 / distance;
    const Real term = weight * inverse;
    const Real derivative = term * inverse;
    value += term;
    magnitude += abs(term);
    slope += derivative;
    curvature += derivative * inverse;
  }
};

/// The two poles around a root. For the last root, `right_weight` is 0 and `gap` is 2 Σ w.
template <class Real>
struct secular_interval {
  Real left;
  Real right;
  Real gap;  ///< right - left
  Real left_weight;
  Real right_weight;
};

/// λ = origin + offset. Its distance from a pole d must be computed as (d - origin) - offset.
template <class Real>
struct secular_root {
  Real origin;
  Real offset;
};

/// The root, on the same side of the origin as `offset`, of the model of f at `offset`. `rest` has
/// every pole but the origin, whose weight is `weight`.
template <class Real>
GRADKERN_HOST_DEVICE Real secular_step(const pole_sums<Real>& rest, const Real& weight,
                                       const Real& offset) {
  // The rest is g + g' η / (1 - κ η) at offset + η, which leaves a x² + b x - c = 0 for the root x.
  const Real g = 1.0 + rest.value;
  const Real kappa = select(rest.slope > Real(0.0), rest.curvature / rest.slope, Real(0.0));
  const Real q = 1.0 + kappa * offset;
  const Real a = rest.slope - g * kappa;
  const Real b = g * q + weight * kappa - rest.slope * offset;
  const Real c = weight * q;
  const Real size = sqrt(abs(b * b + 4.0 * a * c));
  const Real root = select(offset > Real(0.0), size, -size);
  const auto same_sign = b * root > Real(0.0);
  return select(same_sign, 2.0 * c, root - b) / select(same_sign, b + root, 2.0 * a);
}

/// `others(origin, offset)` returns the `pole_sums` there of all poles but the interval's two.
/// Poles and weights must be scaled to about 1 at most, and deflated at rounding level.
template <class Real, class Others>
GRADKERN_HOST_DEVICE secular_root<Real> solve_secular(const secular_interval<Real>& around,
                                                      const Others& others) {
  // The cube of a step of this relative size, which bounds the error after it, is under rounding.
  constexpr double final_step = 0x1p-18;
  // Bisection alone would by then have found the smallest offset that deflation lets through.
  constexpr int max_steps = 200;

  const Real half = 0.5 * around.gap;
  pole_sums<Real> rest = others(around.left, half);
  const Real at_middle = 1.0 + rest.value + (around.right_weight - around.left_weight) / half;
  const auto from_right = at_middle < Real(0.0) && around.right_weight > Real(0.0);
  const Real origin = select(from_right, around.right, around.left);
  const Real weight = select(from_right, around.right_weight, around.left_weight);
  const Real far_weight = select(from_right, around.left_weight, around.right_weight);
  const Real far = select(from_right, -around.gap, around.gap);

  Real offset = 0.5 * far;
  Real low = min(far, Real(0.0));
  Real high = max(far, Real(0.0));
  auto active = low < high;
  for (int step = 0; step < max_steps; ++step) {
    rest.add(far_weight, far - offset);
    const Real own = weight / offset;
    const Real f = 1.0 + rest.value - own;
    const Real rounding = 4 * f64_epsilon * (1.0 + rest.magnitude + abs(own));
    active = active && abs(f) > rounding;
    low = select(f < Real(0.0), offset, low);
    high = select(f < Real(0.0), high, offset);

    const Real proposed = secular_step(rest, weight, offset);
    const auto last = abs(proposed - offset) <= final_step * abs(offset);
    const auto usable = last || (low < proposed && proposed < high);
    offset = select(active, select(usable, proposed, 0.5 * (low + high)), offset);
    active = active && !last;
    if (!any(active)) break;
    rest = others(origin, offset);
  }
  return {origin, offset};
}

}  // namespace gradkern::detail::spd
