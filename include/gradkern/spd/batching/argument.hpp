// How an input matrix enters a formula, and how its gradient comes back out.
//
// Both steps depend on that matrix alone, so a broadcast one takes them once.
#pragma once

#include <optional>

#include "gradkern/spd/formulas/default_floor.hpp"
#include "gradkern/spd/linalg/algebra.hpp"

namespace gradkern::detail::spd {

/// What a formula wants of an argument.
enum class preparation {
  dense,         ///< every element, as given
  gradient,      ///< (A + Aᵀ) / 2
  symmetric,     ///< the lower triangle, mirrored
  base,          ///< the matrix, a factor and its inverse
  spectrum,      ///< its values and vectors
  floor_test,    ///< the same, unless the floor is below them all: then its diagonal and I stand in
  root,          ///< X^½
  inverse_root,  ///< X^-½
  logarithm,     ///< logm(X)
};

/// What an argument must be. Under a floor, finite is enough.
enum class domain { unchecked, finite, semidefinite, definite };

enum class floor_rule {
  none,
  absolute,              ///< the caller's `eps`
  relative,              ///< the default floor
  relative_if_singular,  ///< the same, but none for a positive definite matrix
};

/// An `eps`, in a form that device code can read.
struct eigenvalue_floor {
  eigenvalue_floor() = default;
  eigenvalue_floor(std::optional<double> eps, floor_rule otherwise = floor_rule::none)
      : rule(eps ? floor_rule::absolute : otherwise), value(eps.value_or(0)) {}

  GRADKERN_HOST_DEVICE bool present() const { return rule != floor_rule::none; }
  GRADKERN_HOST_DEVICE bool is_relative() const { return rule >= floor_rule::relative; }

  floor_rule rule = floor_rule::none;
  double value = 0;
};

/// The columns of `prepared::levels`.
inline constexpr index_t level_columns = 3;

/// `Array` is `array`, or what a device sees of one.
template <class Array>
struct basic_argument {
  Array source{};
  preparation wanted = preparation::dense;
  domain allowed = domain::unchecked;
  eigenvalue_floor floor{};
  bool symmetrized = false;  ///< whether a symmetric matrix is read from both triangles
  /// Where the caller gave a spectrum, its values, or all the `levels` that a forward call kept.
  /// `source` then holds its vectors.
  Array given_values{};

  GRADKERN_HOST_DEVICE bool decomposed() const {
    return wanted >= preparation::spectrum || floor.present();
  }
  /// Whether the formula works from the spectrum alone.
  GRADKERN_HOST_DEVICE bool is_spectral() const {
    return wanted == preparation::spectrum || wanted == preparation::floor_test;
  }
  /// The columns, of `source.rows` each, that hold it once prepared.
  GRADKERN_HOST_DEVICE index_t columns() const {
    return source.cols * (wanted == preparation::base ? 3 : 1) +
           (decomposed() ? source.cols + level_columns : 0);
  }
};

using argument = basic_argument<array>;

/// A prepared argument. The spectrum is there only if the argument is `decomposed()`.
template <class Real>
struct prepared {
  prepared() = default;
  template <class Array>
  GRADKERN_HOST_DEVICE prepared(const basic_argument<Array>& arg, Real* memory)
      : full{memory, arg.source.rows, arg.source.cols} {
    memory += full.size();
    const auto next = [&](typename matrix<Real>::index cols) {
      const matrix<Real> part{memory, full.rows, cols};
      memory += part.size();
      return part;
    };
    if (arg.wanted == preparation::base) {
      factor = next(full.rows);
      whitener = next(full.rows);
    }
    if (!arg.decomposed()) return;
    vectors = next(full.rows);
    values = next(1);
    raw_values = next(1);
    floor_slopes = next(1);
  }

  /// `values`, `raw_values` and `floor_slopes`, side by side.
  GRADKERN_HOST_DEVICE matrix<Real> levels() const {
    return {values.data, values.rows, level_columns};
  }

  matrix<Real> full;
  matrix<Real> factor;    ///< of a base: some R with X = R Rᵀ
  matrix<Real> whitener;  ///< W = R^-ᵀ, so that Wᵀ X W = I
  matrix<Real> vectors;
  matrix<Real> values;
  matrix<Real> raw_values;    ///< before the floor
  matrix<Real> floor_slopes;  ///< the floor's derivatives along the diagonal of X
};

template <class Real>
GRADKERN_HOST_DEVICE auto was_floored(const prepared<Real>& x) {
  return smallest(x.raw_values) < smallest(x.values);
}

/// U f(Λ) Uᵀ
template <evaluator E, class Function>
GRADKERN_HOST_DEVICE matrix_of<E> matrix_function(E& e, const Function& f,
                                                  const prepared<real_of<E>>& x) {
  return compose(e, x.vectors, x.values, [&](real_of<E> value) { return f.value(value); });
}

/// The divided difference of `f` at `values` i and j, as a function of those.
template <evaluator E, class Function>
GRADKERN_HOST_DEVICE auto slopes_of(E& e, const Function& f, const matrix_of<E>& values) {
  if constexpr (requires(real_of<E> x) { f.divided_difference(x, x, x); }) {
    const auto heights = each(e, values, [&](real_of<E> value) { return f.value(value); });
    return [&f, x = values.data, y = heights.data](index_t i, index_t j) {
      return f.divided_difference(max(x[i], x[j]), min(x[i], x[j]), abs(y[i] - y[j]));
    };
  } else {
    return [&f, x = values.data](index_t i, index_t j) { return slope_between(f, x[i], x[j]); };
  }
}

/// Adds to `dx` what reaches X through a floor that depends on it.
template <class Real, class Function>
GRADKERN_HOST_DEVICE void add_floor_gradient(const matrix<Real>& dx, const Function& f,
                                             const prepared<Real>& x, const matrix<Real>& rotated) {
  const auto moves = was_floored(x) && largest_magnitude(x.floor_slopes) > Real(0.0);
  if (!any(moves)) return;
  const Real floor = smallest(x.values);
  const Real dfloor =
      f.divided_difference(floor, floor) * sum_over(x.values, [&](index_t i, index_t) {
        return select(x.raw_values[i] < floor, rotated(i, i), Real(0.0));
      });
  for_each_column(dx, [&](index_t i) {
    dx(i, i) = select(moves, dx(i, i) + dfloor * x.floor_slopes[i], dx(i, i));
  });
}

/// The Daleckii-Krein gradient of U f(max(Λ, floor)) Uᵀ, given `rotated` = Uᵀ dY U.
template <evaluator E, class Function>
GRADKERN_HOST_DEVICE matrix_of<E> gradient_from_rotated(E& e, const Function& f,
                                                        const prepared<real_of<E>>& x,
                                                        const matrix_of<E>& rotated) {
  using real = real_of<E>;
  const bool floored = any(was_floored(x));
  const auto slope_at = slopes_of(e, f, x.values);
  const auto dx = weighted_congruence(e, x.vectors, rotated, [&](index_t i, index_t j) -> real {
    const real slope = slope_at(i, j);
    if (!floored) return slope;
    // Divided differences obey the chain rule. The floor's is exactly 1 where both are above it.
    const real gap = x.raw_values[i] - x.raw_values[j];
    const real at_tie = select(x.values[i] == x.raw_values[i], real(1.0), real(0.0));
    const real of_floor = select(gap == real(0.0), at_tie, (x.values[i] - x.values[j]) / gap);
    return select(of_floor == real(0.0), of_floor, of_floor * slope);
  });
  if (floored) add_floor_gradient(dx, f, x, rotated);
  return dx;
}

template <evaluator E, class Function>
GRADKERN_HOST_DEVICE matrix_of<E> matrix_function_gradient(E& e, const Function& f,
                                                           const prepared<real_of<E>>& x,
                                                           const matrix_of<E>& dy) {
  return gradient_from_rotated(e, f, x, congruence(e, x.vectors.transposed(), dy));
}

/// `is_definite`, for a matrix whose spectrum is known.
template <evaluator E, class Array>
GRADKERN_HOST_DEVICE mask_of<real_of<E>> has_definite_spectrum(E& e,
                                                               const basic_argument<Array>& arg,
                                                               const prepared<real_of<E>>& x) {
  using real = real_of<E>;
  const auto n = static_cast<double>(x.full.rows);
  const double threshold = resolution(x.full.rows, arg.source.epsilon());
  const real least = smallest(x.raw_values);
  // Scaling to a unit diagonal lowers λmin / λmax by at most n.
  const auto clear = least > 2 * n * threshold * largest_magnitude(x.raw_values);
  const auto marginal = !clear && least > real(0.0);
  if (!any(marginal)) return clear;
  const temporaries scope(e);
  const auto same = [](real value) { return value; };
  const auto full = arg.given_values.present ? compose(e, x.vectors, x.raw_values, same) : x.full;
  return clear || (marginal && is_definite(e, full, threshold));
}

template <evaluator E, class Array>
GRADKERN_HOST_DEVICE void check_spectrum(E& e, const basic_argument<Array>& arg,
                                         const prepared<real_of<E>>& x) {
  if (arg.allowed == domain::semidefinite) {
    const double epsilon = arg.source.epsilon();
    const double rounding =
        max(resolution(x.full.rows, epsilon), static_cast<double>(x.full.rows) * epsilon);
    e.require(smallest(x.raw_values) >= -rounding * largest_magnitude(x.raw_values),
              spd_status::not_positive_definite);
  } else if (arg.allowed == domain::definite) {
    e.require(has_definite_spectrum(e, arg, x), spd_status::not_positive_definite);
  }
}

template <evaluator E, class Array>
GRADKERN_HOST_DEVICE void load_matrix(E& e, const basic_argument<Array>& arg,
                                      const positions_of<E>& position, const matrix_of<E>& to) {
  const bool averaged = arg.symmetrized || arg.wanted == preparation::gradient;
  const bool whole = averaged || arg.wanted == preparation::dense;
  if (arg.source.present) {
    load(to, arg.source, position, whole ? triangle::both : triangle::lower);
  } else {
    set_all(to, 0);
  }
  if (averaged) symmetrize(to);
  if (arg.allowed != domain::unchecked) require_finite(e, to);
}

/// Whether the eigenvalues are above the floor by more than a decomposition could err. A Cholesky
/// factorisation tells, at a small part of the cost.
template <evaluator E, class Array>
GRADKERN_HOST_DEVICE auto is_above_floor(E& e, const basic_argument<Array>& arg,
                                         const matrix_of<E>& x) {
  using real = real_of<E>;
  const temporaries scope(e);
  real floor(arg.floor.value);
  if (arg.floor.is_relative()) {
    const auto diagonal = diagonal_of(e, x);
    floor = max(nominal_floor(diagonal),
                safe_eigenvalue<real>(x.rows, largest_magnitude(diagonal), arg.source.epsilon()));
  }
  const real bound = floor + 2 * resolution(x.rows, 0) * trace(x);
  const auto lowered = [&](index_t i, index_t j) -> real {
    if (i == j) return x(i, j) - bound;
    return x(i, j);
  };
  return e.has_shifted_cholesky(fill(e.temporary(x.rows, x.rows), lowered), 0);
}

template <evaluator E, class Array>
GRADKERN_HOST_DEVICE void find_spectrum(E& e, const basic_argument<Array>& arg,
                                        const prepared<real_of<E>>& x) {
  if (arg.wanted != preparation::floor_test || any(!is_above_floor(e, arg, x.full))) {
    return e.decompose(x.full, x.raw_values, x.vectors);
  }
  fill_vector(x.raw_values, [&](index_t i) { return x.full(i, i); });
  fill(x.vectors, [](index_t i, index_t j) { return real_of<E>(i == j ? 1.0 : 0.0); });
}

/// What the eigenvalues are raised to. Sets `x.floor_slopes`.
template <evaluator E, class Array>
GRADKERN_HOST_DEVICE real_of<E> find_floor(E& e, const basic_argument<Array>& arg,
                                           const prepared<real_of<E>>& x) {
  using real = real_of<E>;
  const real none(arg.allowed == domain::semidefinite ? 0 : -f64_max);
  set_all(x.floor_slopes, 0);
  if (!arg.floor.is_relative()) return arg.floor.present() ? real(arg.floor.value) : none;
  auto wanted = real(0.0) < real(1.0);
  if (arg.floor.rule == floor_rule::relative_if_singular) {
    wanted = !has_definite_spectrum(e, arg, x);
  }
  if (!any(wanted)) return none;
  const temporaries scope(e);
  const double epsilon = arg.source.epsilon();
  const auto diagonal =
      arg.given_values.present
          ? diagonal_from_spectrum(e, x.raw_values, x.vectors, 4 * resolution(x.full.rows, epsilon))
          : diagonal_of(e, x.full);
  const real floor = default_floor(e, x.raw_values, x.vectors, diagonal, epsilon, wanted);
  find_floor_slopes(x.floor_slopes, diagonal, floor);
  return select(wanted, floor, none);
}

template <evaluator E, class Array>
GRADKERN_HOST_DEVICE void load_spectrum(E& e, const basic_argument<Array>& arg,
                                        const positions_of<E>& position,
                                        const prepared<real_of<E>>& x) {
  if (arg.given_values.present) {
    const bool kept = arg.given_values.cols == level_columns;
    load(kept ? x.levels() : x.raw_values, arg.given_values, position, triangle::both);
    load(x.vectors, arg.source, position, triangle::both);
    require_finite(e, x.raw_values);
    require_finite(e, x.vectors);
    if (kept) return;
  } else {
    load_matrix(e, arg, position, x.full);
    find_spectrum(e, arg, x);
  }
  if (!arg.floor.present()) check_spectrum(e, arg, x);
  const real_of<E> floor = find_floor(e, arg, x);
  fill_vector(x.values, [&](index_t i) { return max(x.raw_values[i], floor); });
}

template <evaluator E>
GRADKERN_HOST_DEVICE void raise_to_floor(E& e, const prepared<real_of<E>>& x) {
  const auto floored = was_floored(x);
  if (!any(floored)) return;
  const temporaries scope(e);
  const auto raised = matrix_function(e, identity<real_of<E>>{}, x);
  fill(x.full, [&](index_t i, index_t j) { return select(floored, raised(i, j), x.full(i, j)); });
}

/// The gradient of `raise_to_floor`.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> through_floor(E& e, const prepared<real_of<E>>& x,
                                                const matrix_of<E>& gradient) {
  const auto floored = was_floored(x);
  if (!any(floored)) return gradient;
  const auto through = matrix_function_gradient(e, identity<real_of<E>>{}, x, gradient);
  return fill(through,
              [&](index_t i, index_t j) { return select(floored, through(i, j), gradient(i, j)); });
}

/// R = U Λ^½, on the lanes in `where`.
template <class Real>
GRADKERN_HOST_DEVICE void factor_from_spectrum(const prepared<Real>& x, const matrix<Real>& values,
                                               const matrix<Real>& vectors,
                                               const mask_of<Real>& where) {
  for_each_column(vectors, [&](index_t j) {
    const Real root = sqrt(values[j]);
    const Real inverse = 1.0 / root;
    for (index_t i = 0; i < values.rows; ++i) {
      x.factor(i, j) = select(where, vectors(i, j) * root, x.factor(i, j));
      x.whitener(i, j) = select(where, vectors(i, j) * inverse, x.whitener(i, j));
    }
  });
}

/// Factors a base, and returns a bound on its condition number. Cholesky's factor costs least. But
/// where that number is large, only the spectrum's keeps the digits of a whitened matrix.
template <evaluator E>
GRADKERN_HOST_DEVICE real_of<E> factorise(E& e, const prepared<real_of<E>>& x,
                                          spd_status if_singular) {
  using real = real_of<E>;
  cholesky(assign(x.factor, x.full));
  invert_transposed(x.whitener, x.factor);
  const real condition = trace(x.full) * dot(x.whitener, x.whitener);
  const auto ill = !(condition < real(1e8));
  if (!any(ill)) return condition;
  const temporaries scope(e);
  const auto [values, vectors] = eigensystem<E>(e, x.full);
  e.require(!ill || values[0] > real(0.0), if_singular);
  factor_from_spectrum(x, values, vectors, ill);
  return condition;
}

/// Reads and checks a group of `arg`, and puts it in the form that is wanted.
template <evaluator E, class Array>
GRADKERN_HOST_DEVICE void prepare(E& e, const basic_argument<Array>& arg,
                                  const positions_of<E>& position, const prepared<real_of<E>>& x) {
  using real = real_of<E>;
  const temporaries scope(e);
  if (!arg.decomposed()) {
    load_matrix(e, arg, position, x.full);
    const double threshold = resolution(x.full.rows, arg.source.epsilon());
    bool doubtful = arg.allowed == domain::definite;
    if (arg.wanted == preparation::base) {
      const real condition = factorise(e, x, spd_status::not_positive_definite);
      doubtful = any(!(2 * static_cast<double>(x.full.rows) * threshold * condition < real(1.0)));
    }
    if (doubtful) require_definite(e, x.full, threshold);
    return;
  }
  load_spectrum(e, arg, position, x);
  if (arg.wanted == preparation::root) {
    assign(x.full, matrix_function(e, square_root<real>{}, x));
  } else if (arg.wanted == preparation::inverse_root) {
    assign(x.full, matrix_function(e, inverse_square_root<real>{}, x));
  } else if (arg.wanted == preparation::logarithm) {
    assign(x.full, matrix_function(e, logarithm<real>{}, x));
  } else if (!arg.is_spectral()) {
    raise_to_floor(e, x);
    if (arg.wanted == preparation::base)
      factor_from_spectrum(x, x.values, x.vectors, real(0.0) < real(1.0));
  }
}

/// Turns the gradient of `x.full` into that of the matrix that the caller gave. A formula that
/// wants only the spectrum has done this itself.
template <evaluator E, class Array>
GRADKERN_HOST_DEVICE matrix_of<E> pull_back(E& e, const basic_argument<Array>& arg,
                                            const prepared<real_of<E>>& x,
                                            const matrix_of<E>& gradient) {
  using real = real_of<E>;
  if (!arg.decomposed() || arg.is_spectral()) return gradient;
  if (arg.wanted == preparation::root) {
    return matrix_function_gradient(e, square_root<real>{}, x, gradient);
  }
  if (arg.wanted == preparation::inverse_root) {
    return matrix_function_gradient(e, inverse_square_root<real>{}, x, gradient);
  }
  if (arg.wanted == preparation::logarithm)
    return matrix_function_gradient(e, logarithm<real>{}, x, gradient);
  return through_floor(e, x, gradient);
}

}  // namespace gradkern::detail::spd
