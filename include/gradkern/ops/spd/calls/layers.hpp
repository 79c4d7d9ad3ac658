// BiMap and batch norm, the layers of an SPD network that take weights, with their gradients.
//
// Matrices are [..., n, n], and only their lower triangle is read. Leading axes broadcast, and the
// gradient of a broadcast input is summed. `{}` skips a gradient.
#pragma once

#include "gradkern/ops/spd/batch_problem.hpp"
#include "gradkern/ops/spd/formulas.hpp"

namespace gradkern {
namespace detail::spd {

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

}  // namespace detail::spd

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

}  // namespace gradkern
