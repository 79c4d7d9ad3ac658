// The SPD calls that take several matrices, with their gradients.
//
// Matrices are [..., n, n], and only their lower triangle is read. Leading axes broadcast, and the
// gradient of a broadcast input is summed. `{}` skips a gradient.
#pragma once

#include <initializer_list>

#include "gradkern/core/dtype.hpp"
#include "gradkern/spd/formulas/geodesic.hpp"
#include "gradkern/spd/formulas/geometry.hpp"

namespace gradkern {
namespace detail::spd {

// Each of these reads the inputs that a call and its backward have in common.

template <class T>
batch_problem bimap_problem(const char* operation, const view<T>& x, const view<T>& w,
                            const spd_params& params = {}) {
  batch_problem p(operation, params);
  p.read("x", x, preparation::symmetric, domain::unchecked);
  const array weights(operation, "w", w, entry_kind::matrix);
  if (weights.cols != p.n) {
    refuse(operation, "w is ", w.sizes(), ", but with x ", x.sizes(), " must be [m, ", p.n, "]");
  }
  p.add_input({weights});
  return p;
}

template <class T>
batch_problem batch_norm_problem(const char* operation, const view<T>& x, const view<T>& mean,
                                 const view<T>& bias, const spd_params& params) {
  batch_problem p(operation, params);
  p.read_spd("x", x, preparation::symmetric, domain::finite);
  p.read_spd("mean", mean, preparation::inverse_root);
  p.read_spd("bias", bias, preparation::root);
  return p;
}

template <class T>
batch_problem log_map_problem(const char* operation, const view<T>& base, const view<T>& x,
                              const spd_params& params) {
  batch_problem p(operation, params);
  p.read_spd("base", base, preparation::base);
  p.read_spd("x", x, preparation::symmetric);
  return p;
}

template <class T>
batch_problem exp_map_problem(const char* operation, const view<T>& base, const view<T>& v,
                              const spd_params& params) {
  batch_problem p(operation, params);
  p.read_spd("base", base, preparation::base);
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
  p.read_spd("from", from, preparation::base);
  p.read_spd("to", to, preparation::symmetric);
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

/// The sizes of `bimap`'s result.
inline shape bimap_shape(const shape& x, const shape& w) {
  namespace spd = detail::spd;
  const auto p = spd::bimap_problem("bimap", spd::shape_only(x), spd::shape_only(w));
  return spd::shape_of_result(p.operation, p.batch, {w[-2], w[-2]});
}

/// y = w x wᵀ, for w [..., m, n] and y [..., m, m]. It decomposes nothing and tests no value.
template <backend On, dtype T>
void bimap(const On& on, input<T> x, input<T> w, view<T> y, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::bimap_problem("bimap", x, w, params);
  p.write("y", y, {w.size(-2), w.size(-2)});
  spd::submit<spd::bimap_formula>(on, p);
}

/// Gradients of `bimap`.
template <backend On, detail::spd::readable T>
void bimap_backward(const On& on, view<T> dy, input<T> x, input<T> w, optional_output<T> dx,
                    optional_output<T> dw, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::bimap_problem("bimap_backward", x, w, params);
  p.read_gradient<T>("dy", dy, {w.size(-2), w.size(-2)});
  p.write_gradient("dx", dx);
  p.write_gradient("dw", dw);
  spd::submit<spd::bimap_gradient>(on, p);
}

/// y = G^½ M^-½ x M^-½ G^½, which carries the mean M to the bias G.
template <backend On, dtype T>
void spd_batch_norm(const On& on, input<T> x, input<T> mean, input<T> bias, view<T> y,
                    const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::batch_norm_problem("spd_batch_norm", x, mean, bias, params);
  p.write("y", y, {p.n, p.n});
  spd::submit<spd::batch_norm_formula>(on, p);
}

/// Gradients of `spd_batch_norm`.
template <backend On, detail::spd::readable T>
void spd_batch_norm_backward(const On& on, view<T> dy, input<T> x, input<T> mean, input<T> bias,
                             optional_output<T> dx, optional_output<T> dmean,
                             optional_output<T> dbias, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::batch_norm_problem("spd_batch_norm_backward", x, mean, bias, params);
  p.read_gradient(dy);
  p.write_gradient("dx", dx);
  p.write_gradient("dmean", dmean);
  p.write_gradient("dbias", dbias);
  spd::submit<spd::batch_norm_gradient>(on, p);
}

/// v = P^½ logm(P^-½ x P^-½) P^½: the tangent vector at the base P that leads to x.
template <backend On, dtype T>
void log_map(const On& on, input<T> base, input<T> x, view<T> v, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::log_map_problem("log_map", base, x, params);
  p.write("v", v, {p.n, p.n});
  spd::submit<spd::map_formula<spd::logarithm, spd::domain::definite>>(on, p);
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
  spd::submit<spd::map_gradient<spd::logarithm, spd::domain::definite>>(on, p);
}

/// x = P^½ expm(P^-½ v P^-½) P^½: the point that the tangent vector v leads to from the base P.
template <backend On, dtype T>
void exp_map(const On& on, input<T> base, input<T> v, view<T> x, const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::exp_map_problem("exp_map", base, v, params);
  p.write("x", x, {p.n, p.n});
  spd::submit<spd::map_formula<spd::exponential, spd::domain::finite>>(on, p);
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
  spd::submit<spd::map_gradient<spd::exponential, spd::domain::finite>>(on, p);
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
