// The formulas of the squared and the log-Euclidean distance.
#pragma once

#include "gradkern/spd/formulas/geometry.hpp"

namespace gradkern::detail::spd {

/// a, b -> d²
struct squared_distance_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto logs = whitened_logs(e, it.in[0].whitener, it.in[0].full, it.in[1].full, {});
    it.out[0] = scalar(e, dot(logs, logs));
  }
};

/// a, b, dy -> da, db
struct squared_distance_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    half_square_gradient(e, it, [&](real_of<E> /*distance*/) { return 2.0 * it.in[2].full[0]; });
  }
};

/// logm a, logm b -> d
struct log_euclidean_distance_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto gap = difference(e, it.in[0].full, it.in[1].full);
    it.out[0] = scalar(e, sqrt(dot(gap, gap)));
  }
};

/// logm a, logm b, dy -> the gradients of the first two
struct log_euclidean_distance_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    using real = real_of<E>;
    const auto gap = difference(e, it.in[0].full, it.in[1].full);
    const real distance = sqrt(dot(gap, gap));
    const real rounding = rounding_level(it.in[0], it.epsilon);
    const real scale = select(distance <= rounding, real(0.0), it.in[2].full[0] / distance);
    if (it.wanted[0]) it.out[0] = scaled(e, scale, gap);
    if (it.wanted[1]) it.out[1] = scaled(e, -scale, gap);
  }

  /// How far rounding moves logm A: the dtype's in each eigenvalue, and f64's in each logarithm and
  /// in the decomposition.
  template <class Real>
  GRADKERN_HOST_DEVICE static Real rounding_level(const prepared<Real>& a, double epsilon) {
    const auto n = static_cast<double>(a.full.rows);
    return n * epsilon + 4 * f64_epsilon * (n * (1.0 + sqrt(dot(a.full, a.full))) + condition(a));
  }

  /// The sum of the eigenvalues' relative errors, in units of ε. QR's error in each is relative to
  /// λmax. Jacobi's, which a graded matrix gets, come to trace(A⁻¹ diag(A)).
  template <class Real>
  GRADKERN_HOST_DEVICE static Real condition(const prepared<Real>& a) {
    const Real largest = largest_magnitude(a.values);
    const auto graded = smallest(a.values) < graded_ratio * largest;
    return sum_over(a.values, [&](index_t i, index_t) {
      Real element(0.0);
      Real of_inverse(0.0);
      for (index_t k = 0; k < a.values.rows; ++k) {
        const Real share = a.vectors(i, k) * a.vectors(i, k);
        element += share * a.values[k];
        of_inverse += share / a.values[k];
      }
      return select(graded, element, largest) * of_inverse;
    });
  }
};

}  // namespace gradkern::detail::spd
