// The subspace in which a set of rank-deficient matrices lies.
#pragma once

#include <exception>
#include <type_traits>

#include "gradkern/ops/spd/formulas.hpp"
#include "gradkern/ops/spd/mean_problem.hpp"

namespace gradkern {
namespace detail::spd {

/// In f32, a little over the rounding of the matrices. In f64, over what rounding their signals to
/// f32 would leave, since recordings are often stored so. Real EEG has 1e-6 or more.
template <class T>
inline constexpr double rank_tolerance = std::is_same_v<T, float> ? 0x1p-22 : 1e-10;

/// The arithmetic mean goes to `basis`, where a formula then replaces it.
template <backend On, class T>
void submit_subspace(const On& on, input<T> x, optional_input<T> weights, view<T> basis,
                     view<T> rank, const subspace_params& params) {
  constexpr mean_call call{"shared_subspace", spd_metric::euclid};
  const double tolerance = params.tolerance.value_or(rank_tolerance<T>);
  if (!(tolerance >= 0 && tolerance < 1)) {
    refuse(call.operation, "tolerance is ", tolerance, ", but must be 0 or more, and under 1");
  }
  const mean_params of_mean{.status = params.status, .symmetrize = params.symmetrize};
  expect_shape(call.operation, "basis", basis.sizes(),
               mean_problem(call, x, weights, of_mean).mean_shape());
  batch_problem p(call.operation, {});
  p.read("basis", basis, preparation::symmetric, domain::unchecked);
  p.read_number("tolerance", tolerance);
  p.write("basis", basis, {p.n, p.n});
  p.write("rank", rank, {});
  check_memory(call.operation, on, {{"x", x}, {"weights", weights}},
               {{"basis", basis}, {"rank", rank}, {"status", params.status}});

  std::exception_ptr bad_matrix;
  try {
    submit_mean(on, call, x, weights, basis, of_mean);
  } catch (const numeric_error&) {
    bad_matrix = std::current_exception();  // the other sets are still computed
  }
  submit<subspace_formula>(on, p, in_place::allowed);
  if (bad_matrix) std::rethrow_exception(bad_matrix);
}

}  // namespace detail::spd

/// Finds the span of the semidefinite matrices x [..., B, n, n], over B, in any units of their
/// channels. `rank` [...] receives its dimension, a whole number. That many rows of `basis`
/// [..., n, n] are the `w` with which `bimap` projects onto it, and the other rows are 0.
template <backend On, dtype T>
void shared_subspace(const On& on, input<T> x, view<T> basis, output<T> rank,
                     const subspace_params& params = {}) {
  detail::spd::submit_subspace(on, x, {}, basis, rank, params);
}

/// The same with `weights` [..., B], as a mean takes them. A weight of 0 masks its matrix.
template <backend On, dtype T>
void shared_subspace(const On& on, input<T> x, input<T> weights, view<T> basis, output<T> rank,
                     const subspace_params& params = {}) {
  detail::spd::submit_subspace(on, x, weights, basis, rank, params);
}

}  // namespace gradkern
