// SPD matrices as vectors in the tangent space at a base point, for a Euclidean classifier.
//
// Matrices are [..., n, n], and vectors are [..., n (n + 1) / 2]. Leading axes broadcast, and the
// gradient of a broadcast input is summed. `{}` skips a gradient.
#pragma once

#include "gradkern/ops/spd/batch_problem.hpp"
#include "gradkern/ops/spd/formulas.hpp"

namespace gradkern {
namespace detail::spd {

template <class T>
batch_problem tangent_problem(const char* operation, const view<T>& base, const view<T>& x,
                              const spd_params& params) {
  batch_problem p(operation, params);
  metric_traits traits = manifold_traits_of(operation, params.metric);
  // Any other factor of the base would rotate a tangent vector's coordinates.
  if (params.metric == spd_metric::riemann) traits.base = preparation::inverse_root;
  p.read_pair(traits, "base", base, "x", x);
  p.options.flattened = true;
  return p;
}

template <class T>
batch_problem untangent_problem(const char* operation, const view<T>& base, const view<T>& v,
                                const spd_params& params) {
  batch_problem p(operation, params);
  metric_traits traits = manifold_traits_of(operation, params.metric);
  if (params.metric == spd_metric::riemann) traits.base = preparation::root;
  p.read_spd("base", base, traits.base, traits.allowed);
  p.options.metric = params.metric;
  p.options.flattened = true;
  const array vectors(operation, "v", v, entry_kind::vector);
  if (vectors.rows != triangle_size(p.n)) {
    refuse(operation, "v is ", v.sizes(), ", but with base ", base.sizes(), " must be [..., ",
           triangle_size(p.n), "]");
  }
  p.add_input({vectors, preparation::dense, domain::finite});
  return p;
}

}  // namespace detail::spd

/// The sizes of `tangent_space`'s result.
inline shape tangent_space_shape(const shape& base, const shape& x) {
  namespace spd = detail::spd;
  const auto p =
      spd::tangent_problem("tangent_space", spd::shape_only(base), spd::shape_only(x), {});
  return spd::shape_of_result(p.operation, p.batch, {spd::triangle_size(p.n)});
}

/// The sizes of `untangent_space`'s result.
inline shape untangent_space_shape(const shape& base, const shape& v) {
  namespace spd = detail::spd;
  const auto p =
      spd::untangent_problem("untangent_space", spd::shape_only(base), spd::shape_only(v), {});
  return spd::shape_of_result(p.operation, p.batch, {p.n, p.n});
}

/// v is the upper triangle of logm(P^-½ x P^-½), row by row, times √2 off the diagonal. So its
/// length is the distance from the base P to x. In any other metric, v is that of `log_map`.
template <backend On, dtype T>
void tangent_space(const On& on, input<T> base, input<T> x, view<T> v,
                   const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::tangent_problem("tangent_space", base, x, params);
  p.write("v", v, {spd::triangle_size(p.n)});
  spd::submit<spd::log_map_formula>(on, p);
}

/// Gradients of `tangent_space`.
template <backend On, detail::spd::readable T>
void tangent_space_backward(const On& on, view<T> dy, input<T> base, input<T> x,
                            optional_output<T> dbase, optional_output<T> dx,
                            const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::tangent_problem("tangent_space_backward", base, x, params);
  p.read_gradient<T>("dy", dy, {spd::triangle_size(p.n)}, spd::preparation::dense);
  p.write_gradient("dbase", dbase);
  p.write_gradient("dx", dx);
  spd::submit<spd::log_map_gradient>(on, p);
}

/// The inverse of `tangent_space`: the x whose vector at `base` is v.
template <backend On, dtype T>
void untangent_space(const On& on, input<T> base, input<T> v, view<T> x,
                     const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::untangent_problem("untangent_space", base, v, params);
  p.write("x", x, {p.n, p.n});
  spd::submit<spd::exp_map_formula>(on, p);
}

/// Gradients of `untangent_space`.
template <backend On, detail::spd::readable T>
void untangent_space_backward(const On& on, view<T> dy, input<T> base, input<T> v,
                              optional_output<T> dbase, optional_output<T> dv,
                              const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::untangent_problem("untangent_space_backward", base, v, params);
  p.read_gradient(dy);
  p.write_gradient("dbase", dbase);
  p.write_gradient("dv", dv);
  spd::submit<spd::exp_map_gradient>(on, p);
}

}  // namespace gradkern
