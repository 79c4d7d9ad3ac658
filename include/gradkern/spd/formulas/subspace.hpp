// The range of a semidefinite matrix M, whatever the units of its rows.
//
// For the diagonal D of M, the correlations D^-½ M D^-½ = U Λ Uᵀ have no units. The rank counts the
// eigenvalues that are not negligible, and the basis is Uᵀ D^-½ for their vectors, largest first.
#pragma once

#include "gradkern/spd/formulas/eigh.hpp"
#include "gradkern/spd/linalg/eigensystem.hpp"

namespace gradkern::detail::spd {

/// m, tolerance -> basis, rank. An m that is not finite has been reported, and gives NaN.
struct subspace_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    using real = real_of<E>;
    const auto& m = it.in[0].full;
    const index_t n = m.rows;
    const real zero(0.0);
    const auto finite = is_finite(m);
    const auto checked = [&](real value) -> real {
      return select(finite, value, real(not_a_number));
    };
    // A flat channel has no correlations, and is left out.
    const auto scales = fill_vector(e.temporary(n, 1), [&](index_t i) -> real {
      return select(m(i, i) > zero, 1.0 / sqrt(m(i, i)), zero);
    });
    const eigensystem<E> correlations(
        e, fill_symmetric(e.temporary(n, n), [&](index_t i, index_t j) -> real {
          return select(finite, m(i, j) * scales[i] * scales[j], zero);
        }));
    const auto& values = correlations.values;
    const auto vectors = with_fixed_signs(e, correlations.vectors);
    const real least = it.in[1].full[0] * largest_magnitude(values);
    it.out[0] = fill(e.temporary(n, n), [&](index_t i, index_t j) {
      const index_t k = n - 1 - i;
      return checked(select(values[k] > least, vectors(j, k) * scales[j], zero));
    });
    it.out[1] = scalar(e, checked(sum_over(values, [&](index_t k, index_t) -> real {
                         return select(values[k] > least, real(1.0), zero);
                       })));
  }
};

}  // namespace gradkern::detail::spd
