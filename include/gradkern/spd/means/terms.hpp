// What each sample adds to the weighted sums that a mean is found from.
#pragma once

#include "gradkern/spd/linalg/cholesky.hpp"
#include "gradkern/spd/metrics/affine_invariant.hpp"
#include "gradkern/spd/metrics/bures_wasserstein.hpp"

namespace gradkern::detail::spd {

/// What each sample Xᵢ contributes to a weighted sum.
enum class term_kind {
  none,
  keep,         ///< Xᵢ, which is read, checked and kept
  coordinates,  ///< those of Xᵢ in a flat metric, read likewise
  logarithms,   ///< logm(Xᵢ), read likewise
  inverses,     ///< Xᵢ⁻¹
  tangent,      ///< logm(Wᵀ Xᵢ W), for a given whitener W
  roots,        ///< (Rᵀ Xᵢ R)^½, for a given factor R
  hessian,      ///< its part of H[V], for a given V and at the last W or R
};

GRADKERN_HOST_DEVICE inline bool reads_samples(term_kind terms) {
  return terms == term_kind::keep || terms == term_kind::coordinates ||
         terms == term_kind::logarithms;
}

/// The n x n matrices that are kept for each sample between sums: a `newton_sample`, or nothing.
constexpr index_t kept_matrices(spd_metric metric) {
  return is_flat(metric) ? 0 : 3;
}

template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> inverse_term(E& e, const newton_sample<real_of<E>>& s) {
  const auto factor = assign(e.temporary(s.x.rows, s.x.rows), s.x);
  const auto whitener = e.temporary(s.x.rows, s.x.rows);
  cholesky(e, factor);
  invert_transposed(e, whitener, factor);
  return multiply_symmetric(e, factor, whitener, whitener.transposed());
}

/// One sample's term. `given` is W, R or V. `read()` returns the caller's matrix, checked, and
/// prepared as the metric's `point` or as the logarithm that `terms` asks for.
template <evaluator E, class Read>
GRADKERN_HOST_DEVICE matrix_of<E> term_of(E& e, term_kind terms, const newton_sample<real_of<E>>& s,
                                          const matrix_of<E>& given, const Read& read) {
  if (reads_samples(terms)) {
    const auto x = read();
    return terms == term_kind::keep ? assign(s.x, x) : x;
  }
  if (terms == term_kind::roots) return bures_wasserstein::root_term(e, given, s);
  if (terms == term_kind::inverses) return inverse_term(e, s);
  return terms == term_kind::tangent ? affine_invariant::tangent_term(e, given, s)
                                     : hessian_term(e, s, given);
}

}  // namespace gradkern::detail::spd
