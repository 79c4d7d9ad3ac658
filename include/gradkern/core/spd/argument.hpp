// How an input matrix enters a formula, and how its gradient comes back out.
//
// Both steps depend on that matrix alone, so a broadcast one takes them once.
#pragma once

#include <algorithm>
#include <optional>

#include "gradkern/core/spd/algebra.hpp"

namespace gradkern::detail::spd {

/// What a formula wants of an argument.
enum class form {
  dense,         ///< every element, as given
  gradient,      ///< (A + Aᵀ) / 2
  symmetric,     ///< the lower triangle, mirrored
  spectrum,      ///< its values and vectors
  base,          ///< both the matrix and its spectrum
  root,          ///< X^½
  inverse_root,  ///< X^-½
};

/// What an argument must be. Under a floor, finite is enough.
enum class domain { unchecked, finite, semidefinite, definite };

struct argument {
  array source{};
  form wanted = form::dense;
  domain allowed = domain::unchecked;
  std::optional<double> floor{};
  /// Where the caller gave a spectrum, its values. `source` then holds its vectors.
  array given_values{};

  bool decomposed() const { return wanted >= form::spectrum || floor.has_value(); }
  /// The columns, of `source.rows` each, that hold it once prepared.
  index_t columns() const { return decomposed() ? 2 * source.cols + 2 : source.cols; }
};

/// A prepared argument. The spectrum is there only if the argument is `decomposed()`.
template <class Real>
struct prepared {
  prepared() = default;
  prepared(const argument& arg, Real* memory) : full{memory, arg.source.rows, arg.source.cols} {
    if (!arg.decomposed()) return;
    const index_t n = full.rows;
    vectors = {memory + n * n, n, n};
    values = {memory + 2 * n * n, n, 1};
    raw_values = {memory + 2 * n * n + n, n, 1};
  }

  matrix<Real> full;
  matrix<Real> vectors;
  matrix<Real> values;
  matrix<Real> raw_values;  ///< before the floor
};

/// U f(Λ) Uᵀ
template <engine E, class Function>
matrix_of<E> matrix_function(E& e, const Function& f, const prepared<real_of<E>>& x) {
  return compose(e, x.vectors, x.values, [&](real_of<E> value) { return f.value(value); });
}

/// The Daleckii-Krein gradient of U f(max(Λ, floor)) Uᵀ, given `rotated` = Uᵀ dY U.
template <engine E, class Function>
matrix_of<E> gradient_from_rotated(E& e, const Function& f, const prepared<real_of<E>>& x,
                                   const matrix_of<E>& rotated) {
  using real = real_of<E>;
  return weighted_congruence(e, x.vectors, rotated, [&](index_t i, index_t j) {
    // Divided differences obey the chain rule. The floor's is exactly 1 where both are above it.
    const real gap = x.raw_values[i] - x.raw_values[j];
    const real at_tie = select(x.values[i] == x.raw_values[i], real(1.0), real(0.0));
    const real of_floor = select(gap == real(0.0), at_tie, (x.values[i] - x.values[j]) / gap);
    return select(of_floor == real(0.0), of_floor,
                  of_floor * slope_between(f, x.values[i], x.values[j]));
  });
}

template <engine E, class Function>
matrix_of<E> matrix_function_gradient(E& e, const Function& f, const prepared<real_of<E>>& x,
                                      const matrix_of<E>& dy) {
  return gradient_from_rotated(e, f, x, congruence(e, x.vectors.transposed(), dy));
}

template <engine E>
void check_spectrum(E& e, const argument& arg, const prepared<real_of<E>>& x) {
  using real = real_of<E>;
  const auto n = static_cast<double>(x.full.rows);
  const double threshold = resolution(x.full.rows, arg.source.epsilon());
  const real least = smallest(x.raw_values);
  const real largest = largest_magnitude(x.raw_values);
  if (arg.allowed == domain::semidefinite) {
    const double rounding = std::max(threshold, n * arg.source.epsilon());
    e.require(least >= -rounding * largest, spd_status::not_positive_definite);
  } else if (arg.allowed == domain::definite && any(least <= 2 * n * threshold * largest)) {
    // Scaling to a unit diagonal lowers λmin / λmax by at most n, so the others need no test.
    e.require(least > real(0.0), spd_status::not_positive_definite);
    const auto same = [](real value) { return value; };
    e.require_definite(
        arg.given_values.present ? compose(e, x.vectors, x.raw_values, same) : x.full, threshold);
  }
}

template <engine E>
void load_matrix(E& e, const argument& arg, index_t position, const matrix_of<E>& to) {
  const bool whole = arg.wanted == form::dense || arg.wanted == form::gradient;
  if (arg.source.present) {
    e.load(to, arg.source, position, whole ? triangle::both : triangle::lower);
  } else {
    set_all(to, 0);
  }
  if (arg.wanted == form::gradient) symmetrize(to);
  if (arg.allowed != domain::unchecked) e.require_finite(to);
}

template <engine E>
void load_spectrum(E& e, const argument& arg, index_t position, const prepared<real_of<E>>& x) {
  if (arg.given_values.present) {
    e.load(x.raw_values, arg.given_values, position, triangle::both);
    e.load(x.vectors, arg.source, position, triangle::both);
    e.require_finite(x.raw_values);
    e.require_finite(x.vectors);
  } else {
    load_matrix(e, arg, position, x.full);
    e.decompose(x.full, x.raw_values, x.vectors);
  }
  if (!arg.floor) check_spectrum(e, arg, x);
  assign(x.values, x.raw_values);
  if (arg.floor || arg.allowed == domain::semidefinite) {
    const real_of<E> floor(arg.floor.value_or(0));
    fill(x.values, [&](index_t i, index_t) { return max(x.values[i], floor); });
  }
}

template <class Real>
auto was_floored(const prepared<Real>& x) {
  return smallest(x.raw_values) < smallest(x.values);
}

/// Reads and checks one matrix of `arg`, and puts it in the form that is wanted.
template <engine E>
void prepare(E& e, const argument& arg, index_t position, const prepared<real_of<E>>& x) {
  using real = real_of<E>;
  const temporaries scope(e);
  if (!arg.decomposed()) {
    load_matrix(e, arg, position, x.full);
    if (arg.allowed == domain::definite) {
      e.require_definite(x.full, resolution(x.full.rows, arg.source.epsilon()));
    }
    return;
  }
  load_spectrum(e, arg, position, x);
  if (arg.wanted == form::root) {
    assign(x.full, matrix_function(e, square_root<real>{}, x));
  } else if (arg.wanted == form::inverse_root) {
    assign(x.full, matrix_function(e, inverse_square_root<real>{}, x));
  } else if (const auto floored = was_floored(x); arg.wanted != form::spectrum && any(floored)) {
    const auto raised = matrix_function(e, identity<real>{}, x);
    fill(x.full, [&](index_t i, index_t j) { return select(floored, raised(i, j), x.full(i, j)); });
  }
}

/// Turns the gradient of `x.full` into that of the matrix that the caller gave. A formula that
/// wants a `spectrum` has done this itself.
template <engine E>
matrix_of<E> pull_back(E& e, const argument& arg, const prepared<real_of<E>>& x,
                       const matrix_of<E>& gradient) {
  using real = real_of<E>;
  if (!arg.decomposed() || arg.wanted == form::spectrum) return gradient;
  if (arg.wanted == form::root) {
    return matrix_function_gradient(e, square_root<real>{}, x, gradient);
  }
  if (arg.wanted == form::inverse_root) {
    return matrix_function_gradient(e, inverse_square_root<real>{}, x, gradient);
  }
  const auto floored = was_floored(x);
  if (!any(floored)) return gradient;
  const auto through = matrix_function_gradient(e, identity<real>{}, x, gradient);
  return fill(through,
              [&](index_t i, index_t j) { return select(floored, through(i, j), gradient(i, j)); });
}

}  // namespace gradkern::detail::spd
