// The log-Euclidean metric, in which d(A, B) = ‖logm A - logm B‖ (Arsigny, Fillard, Pennec and
// Ayache, "Geometric means in a novel vector space structure on symmetric positive-definite
// matrices", 2007).
//
// Its inputs are prepared as their logarithms, so what is left to do here is Euclidean, and
// `pull_back` carries each gradient through logm. Its mean is expm(Σ wᵢ logm Xᵢ).
#pragma once

#include "gradkern/ops/spd/metrics.hpp"
#include "gradkern/spd/arguments/prepared.hpp"
#include "gradkern/spd/linalg/algebra.hpp"
#include "gradkern/spd/linalg/functions.hpp"

namespace gradkern::detail::spd {

struct log_euclidean {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static real_of<E> squared_distance(E& e, const prepared<real_of<E>>& a,
                                                          const prepared<real_of<E>>& b) {
    const auto gap = difference(e, a.full, b.full);
    return dot(gap, gap);
  }

  template <evaluator E, class Scale>
  GRADKERN_HOST_DEVICE static void half_square_gradient(E& e, item_of<E>& it,
                                                        const Scale& scale_at) {
    const auto gap = difference(e, it.in[0].full, it.in[1].full);
    const real_of<E> scale = scale_at(sqrt(dot(gap, gap)));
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

  /// The gradient of Σ wᵢ logm Xᵢ, from that of the mean M and the spectrum of M. The derivative of
  /// exp at logm M is the inverse of that of log at M.
  template <evaluator E>
  GRADKERN_HOST_DEVICE static matrix_of<E> mean_adjoint(E& e, const prepared<real_of<E>>& m,
                                                        const matrix_of<E>& dmean) {
    const auto rotated = congruence(e, m.vectors.transposed(), dmean);
    return weighted_congruence(e, m.vectors, rotated, [&](index_t i, index_t j) {
      return 1 / slope_between(logarithm<real_of<E>>{}, m.values[i], m.values[j]);
    });
  }

  /// log x, weight, log mean, z -> the gradients of the first two
  struct mean_gradient {
    template <evaluator E>
    GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
      const auto& z = it.in[3].full;
      it.out[1] = scalar(e, dot(z, difference(e, it.in[0].full, it.in[2].full)));
      it.out[0] = scaled(e, it.in[1].full[0], z);
    }
  };

 private:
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
