// The generalised eigenproblem of a symmetric and a positive definite matrix, with its gradients.
//
// Matrices are [..., n, n], and only their lower triangle is read. Leading axes broadcast, and the
// gradient of a broadcast input is summed.
#pragma once

#include "gradkern/ops/spd/batch_problem.hpp"
#include "gradkern/ops/spd/formulas.hpp"

namespace gradkern {
namespace detail::spd {

template <class T>
batch_problem generalized_problem(const char* operation, const view<const T>& a,
                                  const view<const T>& b, const spd_params& params) {
  batch_problem p(operation, params);
  p.read("a", a, preparation::symmetric, domain::finite);
  p.read_spd("b", b, preparation::base);
  return p;
}

}  // namespace detail::spd

/// The shape of the values of `generalized_eigh`. Its vectors have `spd_broadcast_shape({a, b})`.
inline shape generalized_eigenvalues_shape(const shape& a, const shape& b) {
  namespace spd = detail::spd;
  const auto p =
      spd::generalized_problem("generalized_eigh", spd::shape_only(a), spd::shape_only(b), {});
  return spd::shape_of_result(p.operation, p.batch, {p.n});
}

/// a V = b V diag(values) with Vᵀ b V = I, for symmetric a and positive definite b. `values`
/// [..., n] ascend. The columns of `vectors` are V's, each with its largest component positive.
template <backend On, dtype T>
void generalized_eigh(const On& on, input<T> a, input<T> b, output<T> values, view<T> vectors,
                      const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::generalized_problem("generalized_eigh", a, b, params);
  p.write("values", values, {p.n});
  p.write("vectors", vectors, {p.n, p.n});
  spd::submit<spd::generalized_eigh_formula>(on, p);
}

/// Gradients of `generalized_eigh`, from its inputs. `{}` stands for a `dvalues` or `dvectors` of
/// zeros, and skips `da` or `db`. Tied values are treated as in `eigh_backward`.
template <backend On, detail::spd::readable T>
void generalized_eigh_backward(const On& on, optional_input<T> dvalues, optional_input<T> dvectors,
                               view<T> a, input<T> b, optional_output<T> da, optional_output<T> db,
                               const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p =
      spd::generalized_problem("generalized_eigh_backward", input<T>(a), b, params);
  p.read_gradient("dvalues", dvalues, {p.n}, spd::preparation::dense);
  p.read_gradient("dvectors", dvectors, {p.n, p.n}, spd::preparation::dense);
  p.write_gradient("da", da);
  p.write_gradient("db", db);
  spd::submit<spd::generalized_eigh_gradient>(on, p);
}

}  // namespace gradkern
