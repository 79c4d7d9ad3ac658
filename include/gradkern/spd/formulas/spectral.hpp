// The formulas of eigh, of the functions of one matrix, and of BiMap.
#pragma once

#include "gradkern/ops/spd/problem.hpp"

namespace gradkern::detail::spd {

/// U, with each column's largest component positive.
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
  // Adding 0 has_shifted_cholesky the sign of a zero, which the rotations of another lane may have
  // turned.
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

/// The eigenvalues that are equal to rounding, if each may be off by `uncertainty` times the
/// largest.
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

template <class Real>
GRADKERN_HOST_DEVICE void output_spectrum(item<Real>& it) {
  it.out[1] = it.in[0].levels();
  it.out[2] = it.in[0].vectors;
}

/// x -> y, levels, vectors
template <template <class> class Function>
struct function_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = matrix_function(e, Function<real_of<E>>{}, it.in[0]);
    output_spectrum(it);
  }
};

/// x, dy -> dx
template <template <class> class Function>
struct function_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = matrix_function_gradient(e, Function<real_of<E>>{}, it.in[0], it.in[1].full);
  }
};

/// x -> y, levels, vectors. A matrix that is above the floor passes unchanged.
struct reeig_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    raise_to_floor(e, it.in[0]);
    it.out[0] = it.in[0].full;
    output_spectrum(it);
  }
};

/// x, dy -> dx
struct reeig_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = through_floor(e, it.in[0], it.in[1].full);
  }
};

/// x, exponent -> y
struct power_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = matrix_function(e, power<real_of<E>>{it.in[1].full[0]}, it.in[0]);
  }
};

/// The gradient of the exponent in A f(values) Aᵀ, given `rotated` = Aᵀ dY A.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> exponent_gradient(E& e, const power<real_of<E>>& f,
                                                    const matrix_of<E>& values,
                                                    const matrix_of<E>& rotated) {
  return scalar(e, sum_over(values, [&](index_t i, index_t) {
                  return rotated(i, i) * f.value(values[i]) * log(values[i]);
                }));
}

/// x, exponent, dy -> dx, dexponent
struct power_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto& x = it.in[0];
    const power<real_of<E>> f{it.in[1].full[0]};
    const auto rotated = congruence(e, x.vectors.transposed(), it.in[2].full);
    if (it.wanted[0]) it.out[0] = gradient_from_rotated(e, f, x, rotated);
    if (it.wanted[1]) it.out[1] = exponent_gradient(e, f, x.values, rotated);
  }
};

/// The gradient of A in A S Aᵀ: 2 dY A S.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> congruence_gradient(E& e, const matrix_of<E>& dy,
                                                      const matrix_of<E>& a,
                                                      const matrix_of<E>& s) {
  const auto half = product(e, product(e, dy, a), s);
  return fill(half, [&](index_t i, index_t j) { return 2.0 * half(i, j); });
}

/// x, w -> y
struct bimap_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = congruence(e, it.in[1].full, it.in[0].full);
  }
};

/// x, w, dy -> dx, dw
struct bimap_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto& w = it.in[1].full;
    const auto& dy = it.in[2].full;
    if (it.wanted[0]) it.out[0] = congruence(e, w.transposed(), dy);
    if (it.wanted[1]) it.out[1] = congruence_gradient(e, dy, w, it.in[0].full);
  }
};

}  // namespace gradkern::detail::spd
