// Maps and geodesics in any metric, and affine-invariant parallel transport, with their gradients.
// The formulas below are those of the default metric.
//
// Matrices are [..., n, n], and only their lower triangle is read. Leading axes broadcast, and the
// gradient of a broadcast input is summed. `{}` skips a gradient.
#pragma once

#include <initializer_list>

#include "gradkern/ops/spd/batch_problem.hpp"
#include "gradkern/ops/spd/formulas.hpp"

namespace gradkern {
namespace detail::spd {

// Each of these reads the inputs that a call and its backward have in common.

template <class T>
batch_problem log_map_problem(const char* operation, const view<T>& base, const view<T>& x,
                              const spd_params& params) {
  batch_problem p(operation, params);
  p.read_pair(manifold_traits_of(operation, params.metric), "base", base, "x", x);
  return p;
}

template <class T>
batch_problem exp_map_problem(const char* operation, const view<T>& base, const view<T>& v,
                              const spd_params& params) {
  batch_problem p(operation, params);
  const metric_traits traits = manifold_traits_of(operation, params.metric);
  p.options.metric = params.metric;
  p.read_spd("base", base, traits.base, traits.allowed);
  p.read("v", v, preparation::symmetric, domain::finite);
  return p;
}

template <class T>
batch_problem transport_problem(const char* operation, const view<T>& from, const view<T>& to,
                                const view<T>& v, const spd_params& params) {
  batch_problem p(operation, params);
  p.read_spd("from", from, preparation::base);
  p.read_spd("to", to, preparation::symmetric);
  p.read("v", v, preparation::symmetric, domain::finite);
  return p;
}

/// `t` must outlive the problem.
template <class T>
batch_problem geodesic_problem(const char* operation, const view<const T>& from,
                               const view<const T>& to, const number_or_view<T>& t,
                               const spd_params& params) {
  batch_problem p(operation, params);
  p.read_pair(manifold_traits_of(operation, params.metric), "from", from, "to", to);
  if (t.numbers) {
    p.add_input({array(operation, "t", *t.numbers, entry_kind::number), preparation::dense,
                 domain::finite});
  } else {
    p.read_number("t", t.number);
  }
  return p;
}

}  // namespace detail::spd

/// The shape of the result of `spd_batch_norm`, `log_map`, `exp_map` or `parallel_transport`, from
/// the shapes of its inputs.
inline shape spd_broadcast_shape(std::initializer_list<shape> inputs) {
  namespace spd = detail::spd;
  const char* operation = "spd_broadcast_shape";
  shape batch;
  std::optional<index_t> n;
  for (const shape& sizes : inputs) {
    const spd::array matrices =
        spd::square_matrices(operation, "an input", spd::shape_only(sizes), n);
    batch = spd::broadcast(operation, batch, matrices);
    n = matrices.rows;
  }
  if (!n) detail::refuse(operation, "no shape was given, but there must be one or more");
  return spd::shape_of_result(operation, batch, {*n, *n});
}

/// `t` has no axes where it is one number.
inline shape geodesic_shape(const shape& from, const shape& to, const shape& t = {}) {
  namespace spd = detail::spd;
  const auto p = spd::geodesic_problem<float>("geodesic", spd::shape_only(from),
                                              spd::shape_only(to), spd::shape_only(t), {});
  return spd::shape_of_result(p.operation, p.batch, {p.n, p.n});
}

/// v = P^½ logm(P^-½ x P^-½) P^½: the tangent vector at the base P that leads to x.
template <backend On, dtype T>
void log_map(const On& on, input<T> base, input<T> x, view<T> v, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::log_map_problem("log_map", base, x, params);
  p.write("v", v, {p.n, p.n});
  spd::submit<spd::log_map_formula>(on, p);
}

/// Gradients of `log_map`.
template <backend On, detail::spd::readable T>
void log_map_backward(const On& on, view<T> dy, input<T> base, input<T> x, optional_output<T> dbase,
                      optional_output<T> dx, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::log_map_problem("log_map_backward", base, x, params);
  p.read_gradient(dy);
  p.write_gradient("dbase", dbase);
  p.write_gradient("dx", dx);
  spd::submit<spd::log_map_gradient>(on, p);
}

/// x = P^½ expm(P^-½ v P^-½) P^½: the point that the tangent vector v leads to from the base P.
template <backend On, dtype T>
void exp_map(const On& on, input<T> base, input<T> v, view<T> x, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::exp_map_problem("exp_map", base, v, params);
  p.write("x", x, {p.n, p.n});
  spd::submit<spd::exp_map_formula>(on, p);
}

/// Gradients of `exp_map`.
template <backend On, detail::spd::readable T>
void exp_map_backward(const On& on, view<T> dy, input<T> base, input<T> v, optional_output<T> dbase,
                      optional_output<T> dv, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::exp_map_problem("exp_map_backward", base, v, params);
  p.read_gradient(dy);
  p.write_gradient("dbase", dbase);
  p.write_gradient("dv", dv);
  spd::submit<spd::exp_map_gradient>(on, p);
}

/// y = P^½ (P^-½ Q P^-½)ᵗ P^½: the point at `t` on the shortest path, which is at P = `from` for
/// t = 0 and at Q = `to` for t = 1. Any finite t is allowed.
template <backend On, dtype T>
void geodesic(const On& on, input<T> from, input<T> to, scalar_input<T> t, view<T> y,
              const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::geodesic_problem("geodesic", from, to, t, params);
  p.write("y", y, {p.n, p.n});
  spd::submit<spd::geodesic_formula>(on, p);
}

/// Gradients of `geodesic`. `dt` has the shape of `t`, and no axes if that is a number.
template <backend On, detail::spd::readable T>
void geodesic_backward(const On& on, view<T> dy, input<T> from, input<T> to, scalar_input<T> t,
                       optional_output<T> dfrom, optional_output<T> dto, optional_output<T> dt,
                       const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::geodesic_problem("geodesic_backward", from, to, t, params);
  p.read_gradient(dy);
  p.write_gradient("dfrom", dfrom);
  p.write_gradient("dto", dto);
  p.write_gradient("dt", dt);
  spd::submit<spd::geodesic_gradient>(on, p);
}

/// out = E v Eᵀ, with E = (to from⁻¹)^½: the tangent vector v, carried along the geodesic.
template <backend On, dtype T>
void parallel_transport(const On& on, input<T> from, input<T> to, input<T> v, view<T> out,
                        const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::transport_problem("parallel_transport", from, to, v, params);
  p.write("out", out, {p.n, p.n});
  spd::submit<spd::transport_formula>(on, p);
}

/// Gradients of `parallel_transport`.
template <backend On, detail::spd::readable T>
void parallel_transport_backward(const On& on, view<T> dy, input<T> from, input<T> to, input<T> v,
                                 optional_output<T> dfrom, optional_output<T> dto,
                                 optional_output<T> dv, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::transport_problem("parallel_transport_backward", from, to, v, params);
  p.read_gradient(dy);
  p.write_gradient("dfrom", dfrom);
  p.write_gradient("dto", dto);
  p.write_gradient("dv", dv);
  spd::submit<spd::transport_gradient>(on, p);
}

}  // namespace gradkern
