// The two halves of a gradient step that keeps the rows of BiMap's weights orthonormal.
//
// Matrices are [..., m, n] with m at most n. Leading axes broadcast, and the gradient of a
// broadcast input is summed. An output may be exactly one of the inputs.
#pragma once

#include "gradkern/ops/spd/batch_problem.hpp"
#include "gradkern/ops/spd/formulas.hpp"
#include "gradkern/ops/spd/messages.hpp"

namespace gradkern {
namespace detail::spd {

template <class T>
batch_problem stiefel_problem(const char* operation, const view<T>& w, const char* name,
                              const view<T>& other, domain allowed, const spd_params& params) {
  batch_problem p(operation, params);
  const array point(operation, "w", w, entry_kind::matrix);
  const array direction(operation, name, other, entry_kind::matrix);
  if (point.rows > point.cols) {
    refuse(operation, "w is ", w.sizes(), ", but must be [..., m, n] with m at most n");
  }
  if (direction.rows != point.rows || direction.cols != point.cols) {
    refuse(operation, name, " is ", other.sizes(), ", but must be [..., ", point.rows, ", ",
           point.cols, "]");
  }
  p.add_input({point, preparation::dense, allowed});
  p.add_input({direction, preparation::dense, allowed});
  return p;
}

/// Rewords the failure of a retraction. What must be positive definite there is a Gram matrix,
/// which the caller knows nothing of.
template <class Formula, backend On>
void submit_retraction(const On& on, const batch_problem& p) {
  try {
    submit<Formula>(on, p, in_place::allowed);
  } catch (const numeric_error& error) {
    if (error.cause() != spd_status::not_positive_definite) throw;
    throw numeric_error(message(p.operation, ": w + v", place_in(p.batch, error.index()),
                                " has rows that are not independent. Start from a w of full rank,"
                                " and take v from stiefel_project"),
                        error.index(), error.cause());
  }
}

}  // namespace detail::spd

/// The shape of the result of `stiefel_project` or `stiefel_retract`.
inline shape stiefel_shape(const shape& w, const shape& v) {
  namespace spd = detail::spd;
  const auto p = spd::stiefel_problem("stiefel_shape", spd::shape_only(w), "v", spd::shape_only(v),
                                      spd::domain::unchecked, {});
  return spd::shape_of_result(p.operation, p.batch, {w[-2], w[-1]});
}

/// v = g - sym(g wᵀ) w: the part of g that is tangent at a w with orthonormal rows. It tests no
/// value.
template <backend On, dtype T>
void stiefel_project(const On& on, input<T> w, input<T> g, view<T> v) {
  namespace spd = detail::spd;
  spd::batch_problem p =
      spd::stiefel_problem("stiefel_project", w, "g", g, spd::domain::unchecked, {});
  p.write("v", v, {w.size(-2), w.size(-1)});
  spd::submit<spd::stiefel_project_formula>(on, p, detail::in_place::allowed);
}

/// Gradients of `stiefel_project`.
template <backend On, detail::spd::readable T>
void stiefel_project_backward(const On& on, view<T> dy, input<T> w, input<T> g,
                              optional_output<T> dw, optional_output<T> dg) {
  namespace spd = detail::spd;
  spd::batch_problem p =
      spd::stiefel_problem("stiefel_project_backward", w, "g", g, spd::domain::unchecked, {});
  p.read_gradient<T>("dy", dy, {w.size(-2), w.size(-1)}, spd::preparation::dense);
  p.write_gradient("dw", dw);
  p.write_gradient("dg", dg);
  spd::submit<spd::stiefel_project_gradient>(on, p, detail::in_place::allowed);
}

/// out = (Y Yᵀ)^-½ Y, for Y = w + v: the nearest matrix to Y that has orthonormal rows. Y may be
/// any matrix whose rows are independent.
template <backend On, dtype T>
void stiefel_retract(const On& on, input<T> w, input<T> v, view<T> out,
                     const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p =
      spd::stiefel_problem("stiefel_retract", w, "v", v, spd::domain::finite, params);
  p.write("out", out, {w.size(-2), w.size(-1)});
  spd::submit_retraction<spd::stiefel_retract_formula>(on, p);
}

/// Gradients of `stiefel_retract`.
template <backend On, detail::spd::readable T>
void stiefel_retract_backward(const On& on, view<T> dy, input<T> w, input<T> v,
                              optional_output<T> dw, optional_output<T> dv,
                              const spd_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p =
      spd::stiefel_problem("stiefel_retract_backward", w, "v", v, spd::domain::finite, params);
  p.read_gradient<T>("dy", dy, {w.size(-2), w.size(-1)}, spd::preparation::dense);
  p.write_gradient("dw", dw);
  p.write_gradient("dv", dv);
  spd::submit_retraction<spd::stiefel_retract_gradient>(on, p);
}

}  // namespace gradkern
