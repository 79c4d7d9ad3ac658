// eigh and the functions of one symmetric matrix, with their gradients.
//
// Matrices are [..., n, n], and only their lower triangle is read. An output may be exactly one of
// the inputs.
#pragma once

#include "gradkern/ops/spd/batch_problem.hpp"
#include "gradkern/ops/spd/formulas.hpp"

namespace gradkern {
namespace detail::spd {

/// A function that takes any symmetric matrix has no SPD argument for `eps` to floor.
inline spd_params without_eps(const char* operation, spd_params params) {
  check_eps(operation, params.eps);
  params.eps.reset();
  return params;
}

template <template <class> class Function, backend On, class T>
void submit_function(const On& on, batch_problem p, domain allowed, spectral_input<T> x,
                     view<T> y) {
  p.read(x, allowed);
  p.write("y", y, {p.n, p.n});
  submit<function_formula<Function>>(on, p, in_place::allowed);
}

template <template <class> class Function, backend On, class T>
void submit_gradient(const On& on, batch_problem p, domain allowed, input<T> dy,
                     spectral_input<T> x, view<T> dx) {
  p.read(x, allowed);
  p.read_gradient(dy);
  p.write_gradient<T>("dx", dx);
  submit<function_gradient<Function>>(on, p, in_place::allowed);
}

// SPDNet's two layers. Each can also store a `kept_spectrum` for its backward, which for `reeig`
// may be a stand-in that serves nothing else.

template <class Matrices>
batch_problem reeig_problem(const char* operation, const Matrices& x, const spd_params& params) {
  batch_problem p(operation, params, /*zero_eps_allowed=*/true);
  p.read(x, domain::finite, preparation::floor_test);
  p.last_input().floor = {params.eps, floor_rule::relative};
  return p;
}

template <class Matrices>
batch_problem logeig_problem(const char* operation, const Matrices& x, const spd_params& params) {
  batch_problem p(operation, params);
  p.read(x, domain::finite);
  p.last_input().floor = {params.eps, floor_rule::relative_if_singular};
  return p;
}

template <backend On, class T>
void submit_reeig(const On& on, spectral_input<T> x, view<T> y, optional_view<double> levels,
                  optional_output<T> vectors, const spd_params& params) {
  batch_problem p = reeig_problem("reeig", x, params);
  p.write("y", y, {p.n, p.n});
  p.write_spectrum(levels, vectors);
  x.values ? submit<function_formula<identity>>(on, p, in_place::allowed)
           : submit<reeig_formula>(on, p, in_place::allowed);
}

template <backend On, class T, class Matrices>
void submit_reeig_backward(const On& on, input<T> dy, const Matrices& x, view<T> dx,
                           const spd_params& params) {
  batch_problem p = reeig_problem("reeig_backward", x, params);
  p.read_gradient(dy);
  p.write_gradient<T>("dx", dx);
  submit<reeig_gradient>(on, p, in_place::allowed);
}

template <backend On, class T>
void submit_logeig(const On& on, spectral_input<T> x, view<T> y, optional_view<double> levels,
                   optional_output<T> vectors, const spd_params& params) {
  batch_problem p = logeig_problem("logeig", x, params);
  p.write("y", y, {p.n, p.n});
  p.write_spectrum(levels, vectors);
  submit<function_formula<logarithm>>(on, p, in_place::allowed);
}

template <backend On, class T, class Matrices>
void submit_logeig_backward(const On& on, input<T> dy, const Matrices& x, view<T> dx,
                            const spd_params& params) {
  batch_problem p = logeig_problem("logeig_backward", x, params);
  p.read_gradient(dy);
  p.write_gradient<T>("dx", dx);
  submit<function_gradient<logarithm>>(on, p, in_place::allowed);
}

}  // namespace detail::spd

/// The shape of the eigenvalues of `x`: [..., n].
inline shape eigenvalues_shape(const shape& x) {
  const auto matrices = detail::spd::square_matrices("eigh", "x", detail::spd::shape_only(x));
  return detail::spd::joined(matrices.batch, {matrices.rows});
}

/// x = U diag(values) Uᵀ, for any symmetric x. `values` [..., n] ascend. The columns of `vectors`
/// are U's, each with its largest component positive.
template <backend On, dtype T>
void eigh(const On& on, input<T> x, output<T> values, view<T> vectors,
          const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p("eigh", params);
  p.read("x", x, spd::preparation::spectrum, spd::domain::finite);
  p.write("values", values, {p.n});
  p.write("vectors", vectors, {p.n, p.n});
  spd::submit<spd::eigh_formula>(on, p, detail::in_place::allowed);
}

/// Gradient of `eigh`, from its outputs. `{}` stands for a `dvalues` or `dvectors` of zeros. Where
/// the loss reads the vectors of tied values, and these outputs cannot determine its gradient, the
/// matrix is bad. The backward of `logm` and its kin is right there.
template <backend On, dtype T>
void eigh_backward(const On& on, optional_input<T> dvalues, optional_input<T> dvectors,
                   input<T> values, input<T> vectors, view<T> dx, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p("eigh_backward", spd::without_eps("eigh_backward", params));
  p.read(spectral_input<T>(spectrum<T>{values, vectors}), spd::domain::finite);
  p.read_gradient("dvalues", dvalues, {p.n}, spd::preparation::dense);
  if (dvectors) p.read_gradient("dvectors", dvectors, {p.n, p.n}, spd::preparation::dense);
  p.write_gradient<T>("dx", dx);
  dvectors ? spd::submit<spd::eigh_gradient>(on, p, detail::in_place::allowed)
           : spd::submit<spd::eigenvalues_gradient>(on, p, detail::in_place::allowed);
}

/// The matrix logarithm of positive definite x.
template <backend On, dtype T>
void logm(const On& on, spectral_input<T> x, view<T> y, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_function<spd::logarithm>(on, {"logm", params}, spd::domain::definite, x, y);
}

/// Gradient of `logm`.
template <backend On, dtype T>
void logm_backward(const On& on, input<T> dy, spectral_input<T> x, view<T> dx,
                   const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_gradient<spd::logarithm>(on, {"logm_backward", params}, spd::domain::definite, dy, x,
                                       dx);
}

/// The matrix exponential of any symmetric x.
template <backend On, dtype T>
void expm(const On& on, spectral_input<T> x, view<T> y, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_function<spd::exponential>(on, {"expm", spd::without_eps("expm", params)},
                                         spd::domain::finite, x, y);
}

/// Gradient of `expm`.
template <backend On, dtype T>
void expm_backward(const On& on, input<T> dy, spectral_input<T> x, view<T> dx,
                   const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_gradient<spd::exponential>(
      on, {"expm_backward", spd::without_eps("expm_backward", params)}, spd::domain::finite, dy, x,
      dx);
}

/// The square root of positive semidefinite x.
template <backend On, dtype T>
void sqrtm(const On& on, spectral_input<T> x, view<T> y, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_function<spd::square_root>(on, {"sqrtm", params}, spd::domain::semidefinite, x, y);
}

/// Gradient of `sqrtm`. It is infinite at a singular x, so x must be positive definite.
template <backend On, dtype T>
void sqrtm_backward(const On& on, input<T> dy, spectral_input<T> x, view<T> dx,
                    const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_gradient<spd::square_root>(on, {"sqrtm_backward", params}, spd::domain::definite, dy,
                                         x, dx);
}

/// x^-½, for positive definite x.
template <backend On, dtype T>
void invsqrtm(const On& on, spectral_input<T> x, view<T> y, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_function<spd::inverse_square_root>(on, {"invsqrtm", params}, spd::domain::definite, x,
                                                 y);
}

/// Gradient of `invsqrtm`.
template <backend On, dtype T>
void invsqrtm_backward(const On& on, input<T> dy, spectral_input<T> x, view<T> dx,
                       const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::submit_gradient<spd::inverse_square_root>(on, {"invsqrtm_backward", params},
                                                 spd::domain::definite, dy, x, dx);
}

/// U max(Λ, eps) Uᵀ, for any symmetric x. Without `eps`, the floor is 1e-4 times the mean magnitude
/// of the diagonal of x, doubled as often as y needs to be positive definite in its dtype.
template <backend On, dtype T>
void reeig(const On& on, spectral_input<T> x, view<T> y, const spd_params& params = {}) {
  detail::spd::submit_reeig(on, x, y, {}, {}, params);
}

/// Gradient of `reeig`. The slope is 0 below the floor, and a default floor moves with x.
template <backend On, dtype T>
void reeig_backward(const On& on, input<T> dy, spectral_input<T> x, view<T> dx,
                    const spd_params& params = {}) {
  detail::spd::submit_reeig_backward(on, dy, x, dx, params);
}

/// U ln(max(Λ, eps)) Uᵀ, for any symmetric x. Without `eps`, it is `logm` of a positive definite x,
/// and gives any other x the default floor of `reeig`.
template <backend On, dtype T>
void logeig(const On& on, spectral_input<T> x, view<T> y, const spd_params& params = {}) {
  detail::spd::submit_logeig(on, x, y, {}, {}, params);
}

/// Gradient of `logeig`. The slope is 0 below the floor, and a default floor moves with x.
template <backend On, dtype T>
void logeig_backward(const On& on, input<T> dy, spectral_input<T> x, view<T> dx,
                     const spd_params& params = {}) {
  detail::spd::submit_logeig_backward(on, dy, x, dx, params);
}

/// [..., n, n], for x [..., n, n] and an `exponent` [...], which is left out where it is a number.
inline shape powm_shape(const shape& x, const shape& exponent = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p("powm", {});
  p.read("x", spd::shape_only(x), spd::preparation::spectrum, spd::domain::definite);
  p.read_number<float>("exponent", spd::shape_only(exponent));
  return spd::shape_of_result(p.operation, p.batch, {p.n, p.n});
}

/// x to the power `exponent`, for positive definite x.
template <backend On, dtype T>
void powm(const On& on, spectral_input<T> x, scalar_input<T> exponent, view<T> y,
          const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p("powm", params);
  p.read(x, spd::domain::definite);
  p.read_number("exponent", exponent);
  p.write("y", y, {p.n, p.n});
  spd::submit<spd::power_formula>(on, p, detail::in_place::allowed);
}

/// Gradients of `powm`. `dexponent` has the shape of `exponent`, and no axes if that is a number.
template <backend On, detail::spd::readable T>
void powm_backward(const On& on, view<T> dy, spectral_input<T> x, scalar_input<T> exponent,
                   optional_output<T> dx, optional_output<T> dexponent,
                   const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p("powm_backward", params);
  p.read(x, spd::domain::definite);
  p.read_number("exponent", exponent);
  p.read_gradient(dy);
  p.write_gradient("dx", dx);
  p.write_gradient("dexponent", dexponent);
  spd::submit<spd::power_gradient>(on, p, detail::in_place::allowed);
}

}  // namespace gradkern
