// What each sample adds to the weighted sums that a mean is found from, and its own gradient.
#pragma once

#include "gradkern/spd/formulas/geometry.hpp"

namespace gradkern::detail::spd {

/// The terms of a weighted sum over the samples.
enum class term_kind {
  none,
  keep,        ///< Xᵢ, which is read, checked and kept
  logarithms,  ///< logm(Xᵢ), read likewise
  inverses,    ///< Xᵢ⁻¹
  tangent,     ///< logm(Wᵀ Xᵢ W), for a given whitener W
  hessian,     ///< the Hessian's, at the last W and along a given V
};

GRADKERN_HOST_DEVICE inline bool reads_samples(term_kind terms) {
  return terms == term_kind::keep || terms == term_kind::logarithms;
}

/// The sum of the weights is the product of these two, which might overflow.
struct weight_divisor {
  double largest = 0;
  double total = 0;

  GRADKERN_HOST_DEVICE double divide(double x) const { return x / largest / total; }
};

/// What Newton's method keeps of a sample.
template <class Real>
struct newton_sample {
  matrix<Real> x;
  matrix<Real> vectors;    ///< U of the whitened x
  matrix<Real> curvature;  ///< K: the Hessian's eigenvalues, in the basis U

  /// The largest of those. The least is 1.
  GRADKERN_HOST_DEVICE Real max_curvature() const {
    return x.rows > 0 ? curvature(x.rows - 1, 0) : Real(1.0);
  }
};

/// The logarithm of the whitened sample. Leaves its part of the Hessian in `s`.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> tangent_term(E& e, const matrix_of<E>& whitener,
                                               const newton_sample<real_of<E>>& s) {
  using real = real_of<E>;
  const auto values = e.temporary(s.x.rows, 1);
  e.decompose(congruence(e, whitener.transposed(), s.x), values, s.vectors);
  require_positive(e, values);
  const auto logs = each(e, values, [](real value) { return log(value); });
  fill_symmetric(s.curvature, [&](index_t i, index_t j) {
    // h coth h, for h = ½ ln(λi / λj). Near a tie the quotient cancels, and its series does not.
    const real h = 0.5 * (logs[i] - logs[j]);
    const real square = h * h;
    return select(h < real(1e-2), 1.0 + square * (1.0 / 3 - square * (1.0 / 45)),
                  h * ((values[i] + values[j]) / (values[i] - values[j])));
  });
  return compose(e, s.vectors, logs, [](real value) { return value; });
}

/// U (K ∘ (Uᵀ V U)) Uᵀ
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> hessian_term(E& e, const newton_sample<real_of<E>>& s,
                                               const matrix_of<E>& v) {
  return weighted_congruence(e, s.vectors, congruence(e, s.vectors.transposed(), v), s.curvature);
}

template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> inverse_term(E& e, const newton_sample<real_of<E>>& s) {
  const auto factor = assign(e.temporary(s.x.rows, s.x.rows), s.x);
  const auto whitener = e.temporary(s.x.rows, s.x.rows);
  cholesky(factor);
  invert_transposed(whitener, factor);
  return multiply_symmetric(e, factor, whitener, whitener.transposed());
}

/// `read(form)` prepares the caller's matrix, and returns it in that form.
template <evaluator E, class Read>
GRADKERN_HOST_DEVICE matrix_of<E> term_of(E& e, term_kind terms, const newton_sample<real_of<E>>& s,
                                          const matrix_of<E>& given, const Read& read) {
  if (terms == term_kind::keep) return assign(s.x, read(preparation::symmetric));
  if (terms == term_kind::logarithms) return read(preparation::logarithm);
  if (terms == term_kind::inverses) return inverse_term(e, s);
  return terms == term_kind::tangent ? tangent_term(e, given, s) : hessian_term(e, s, given);
}

/// x, weight, mean, z -> dx, dweight
struct karcher_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    using real = real_of<E>;
    const pencil<E> pair(e, it.in[2], it.in[0].full, domain::definite);
    const auto dual = pair.dual(e);
    const auto rotated = congruence(e, dual.transposed(), it.in[3].full);
    it.out[0] = weighted_congruence(e, dual, rotated, [&](index_t i, index_t j) {
      return it.in[1].full[0] *
             logarithm<real>{}.divided_difference(pair.values[i], pair.values[j]);
    });
    it.out[1] = scalar(e, sum_over(pair.values, [&](index_t i, index_t) {
                         return rotated(i, i) * log(pair.values[i]);
                       }));
  }
};

/// log x, weight, log mean, z -> the gradients of the first two
struct log_euclidean_mean_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto& z = it.in[3].full;
    it.out[1] = scalar(e, dot(z, difference(e, it.in[0].full, it.in[2].full)));
    it.out[0] = scaled(e, it.in[1].full[0], z);
  }
};

}  // namespace gradkern::detail::spd
