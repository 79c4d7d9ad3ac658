// The formulas of eigh.
//
// With R = Uᵀ dU, the gradient is U G Uᵀ, where G has dλ on its diagonal and (R(i, j) - R(j, i)) /
// 2 (λj - λi) off it. Most of this file decides what that quotient is at a tie.
#pragma once

#include "gradkern/ops/spd/formulas.hpp"
#include "gradkern/spd/arguments/prepared.hpp"
#include "gradkern/spd/linalg/algebra.hpp"

namespace gradkern::detail::spd {

/// A copy of U in which the largest component of each column is positive.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> with_fixed_signs(E& e, const matrix_of<E>& u) {
  using real = real_of<E>;
  const auto signs = fill_vector(e.temporary(u.cols, 1), [&](index_t j) {
    real largest(0.0);
    for (index_t i = 0; i < u.rows; ++i) {
      largest = select(abs(u(i, j)) > abs(largest), u(i, j), largest);
    }
    return select(largest < real(0.0), real(-1.0), real(1.0));
  });
  // A lane that has converged takes identity rotations while the others go on, and those can flip
  // the sign of a zero. Adding 0 clears it, so that the bits do not depend on the other lanes.
  return fill(e.temporary(u.rows, u.cols),
              [&](index_t i, index_t j) { return u(i, j) * signs[j] + 0.0; });
}

/// x -> values, vectors
struct eigh_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = it.in[0].values;
    it.out[1] = with_fixed_signs(e, it.in[0].vectors);
  }
};

/// Tells whether two eigenvalues are equal to rounding, if each may be off by `uncertainty` times
/// the largest.
template <class Real>
class ties {
 public:
  GRADKERN_HOST_DEVICE ties(const matrix<Real>& values, Real uncertainty)
      : values_(values), width_(2.0 * uncertainty * largest_magnitude(values)) {}

  GRADKERN_HOST_DEVICE mask_of<Real> operator()(index_t i, index_t j) const {
    return abs(values_[j] - values_[i]) <= width_;
  }

 private:
  matrix<Real> values_;
  Real width_;
};

/// A tied pair's term is a quotient by a gap of 0. Its limit is 0 where the loss does not read the
/// pair's vectors, or reads only their span and not their values. Otherwise it is infinite, or it
/// depends on derivatives of the loss that `rotation` = Uᵀ dU and `dvalues` do not hold.
template <evaluator E>
GRADKERN_HOST_DEVICE void require_harmless_ties(E& e, const ties<real_of<E>>& tied,
                                                const matrix_of<E>& dvalues,
                                                const matrix_of<E>& rotation,
                                                real_of<E> uncertainty) {
  using real = real_of<E>;
  const auto some_pair = [&](const auto& holds) {
    return sum_over(rotation, [&](index_t i, index_t j) -> real {
             if (i <= j) return real(0.0);
             return select(holds(i, j), real(1.0), real(0.0));
           }) > real(0.0);
  };
  if (!any(some_pair(tied))) return;
  const temporaries scope(e);
  const auto column_rounding = fill_vector(e.temporary(rotation.cols, 1), [&](index_t j) {
    real sum(0.0);
    for (index_t i = 0; i < rotation.rows; ++i) sum += abs(rotation(i, j));
    return 8.0 * uncertainty * sum;
  });
  const real value_rounding = uncertainty * largest_magnitude(dvalues);
  const auto undetermined = [&](index_t i, index_t j) {
    const real rounding = column_rounding[i] + column_rounding[j];
    const real block =
        abs(rotation(i, i)) + abs(rotation(i, j)) + abs(rotation(j, i)) + abs(rotation(j, j));
    const auto rotates = abs(rotation(i, j) - rotation(j, i)) > rounding;
    const auto reads_values = max(abs(dvalues[i]), abs(dvalues[j])) > value_rounding;
    return tied(i, j) && (rotates || (reads_values && block > rounding));
  };
  e.require(!some_pair(undetermined), spd_status::tied_eigenvalues);
}

/// Uᵀ dX U, given `rotation` = Uᵀ dU. Each eigenvalue may be off by `uncertainty` times the
/// largest.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> rotated_eigh_gradient(E& e, const matrix_of<E>& values,
                                                        const matrix_of<E>& dvalues,
                                                        const matrix_of<E>& rotation,
                                                        real_of<E> uncertainty) {
  using real = real_of<E>;
  const ties<real> tied(values, uncertainty);
  require_harmless_ties(e, tied, dvalues, rotation, uncertainty);
  return fill_symmetric(
      e.temporary(rotation.rows, rotation.rows), [&](index_t i, index_t j) -> real {
        if (i == j) return dvalues[i];
        return select(tied(i, j), real(0.0),
                      0.5 * (rotation(i, j) - rotation(j, i)) / (values[j] - values[i]));
      });
}

/// spectrum, dvalues -> dx
struct eigenvalues_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = compose(e, it.in[0].vectors, it.in[1].full, [](real_of<E> slope) { return slope; });
  }
};

/// spectrum, dvalues, dvectors -> dx
struct eigh_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto& x = it.in[0];
    const auto rotation = product(e, x.vectors.transposed(), it.in[2].full);
    const real_of<E> uncertainty(resolution(x.values.rows, it.epsilon));
    it.out[0] = congruence(
        e, x.vectors, rotated_eigh_gradient(e, x.values, it.in[1].full, rotation, uncertainty));
  }
};

}  // namespace gradkern::detail::spd
