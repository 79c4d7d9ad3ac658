// Covariance matrices from signals, and the shrinkage of given ones, with their gradients.
#pragma once

#include "gradkern/ops/spd/batch_problem.hpp"
#include "gradkern/ops/spd/covariance_problem.hpp"
#include "gradkern/ops/spd/formulas.hpp"

namespace gradkern {
namespace detail::spd {

template <class T>
batch_problem shrink_problem(const char* operation, const view<const T>& x,
                             const number_or_view<T>& amount, const shrink_params& params) {
  static constexpr double to_diagonal[]{0, 1};
  batch_problem p(operation, {.status = params.status, .symmetrize = params.symmetrize});
  p.read("x", x, preparation::symmetric, domain::finite);
  check_amount(operation, "amount", amount.number);
  p.read_number("amount", amount);
  p.read_number("target", to_diagonal[params.target == shrinkage_target::diagonal ? 1 : 0]);
  return p;
}

}  // namespace detail::spd

/// [..., channels, channels], for x [..., channels, samples].
inline shape covariance_shape(const shape& x) {
  namespace spd = detail::spd;
  return spd::covariance_problem<float>("covariance", spd::shape_only(x), {}).result_shape();
}

/// y = (1 - ρ) S + ρ F, where S is the covariance of the rows of x [..., channels, samples], and ρ
/// is the amount of `params.shrinkage`. F is (trace S / channels) I, or with the diagonal as
/// `params.target`, the diagonal of S.
template <backend On, dtype T>
void covariance(const On& on, input<T> x, view<T> y, const covariance_params& params = {}) {
  detail::spd::covariance_problem<T> p("covariance", x, params);
  p.y = y;
  detail::spd::submit(on, p);
}

/// The same, and each ρ goes to `amounts`, which has the leading axes only.
template <backend On, dtype T>
void covariance(const On& on, input<T> x, view<T> y, output<T> amounts,
                const covariance_params& params = {}) {
  detail::spd::covariance_problem<T> p("covariance", x, params);
  p.y = y;
  p.amounts = amounts;
  detail::spd::submit(on, p);
}

/// Gradient of `covariance`. It includes the way in which an estimated ρ depends on x.
template <backend On, dtype T>
void covariance_backward(const On& on, input<T> dy, input<T> x, view<T> dx,
                         const covariance_params& params = {}) {
  detail::spd::covariance_problem<T> p("covariance_backward", x, params);
  p.dy = dy;
  p.dx = dx;
  detail::spd::submit(on, p);
}

/// `covariance`, in which a sample counts as many times as its weight says. `weights` broadcasts to
/// [..., samples]. A weight of 0 masks its sample, which may hold anything.
template <backend On, dtype T>
void weighted_covariance(const On& on, input<T> x, input<T> weights, view<T> y,
                         const covariance_params& params = {}) {
  detail::spd::covariance_problem<T> p("weighted_covariance", x, params);
  p.read_weights(weights);
  p.y = y;
  detail::spd::submit(on, p);
}

/// The same, and each ρ goes to `amounts`.
template <backend On, dtype T>
void weighted_covariance(const On& on, input<T> x, input<T> weights, view<T> y, output<T> amounts,
                         const covariance_params& params = {}) {
  detail::spd::covariance_problem<T> p("weighted_covariance", x, params);
  p.read_weights(weights);
  p.y = y;
  p.amounts = amounts;
  detail::spd::submit(on, p);
}

/// Gradients of `weighted_covariance`. `dweights` is [..., samples], with a row for each trial even
/// where they share their weights.
template <backend On, detail::spd::readable T>
void weighted_covariance_backward(const On& on, view<T> dy, input<T> x, input<T> weights,
                                  optional_output<T> dx, optional_output<T> dweights,
                                  const covariance_params& params = {}) {
  detail::spd::covariance_problem<std::remove_const_t<T>> p("weighted_covariance_backward", x,
                                                            params);
  p.read_weights(weights);
  p.dy = dy;
  p.dx = dx;
  p.dweights = dweights;
  detail::spd::submit(on, p);
}

/// [..., n, n], for x [..., n, n] and an `amount` [...], which is left out where it is a number.
inline shape shrink_shape(const shape& x, const shape& amount = {}) {
  namespace spd = detail::spd;
  const auto p =
      spd::shrink_problem<float>("shrink", spd::shape_only(x), spd::shape_only(amount), {});
  return spd::shape_of_result(p.operation, p.batch, {p.n, p.n});
}

/// y = (1 - amount) x + amount F, for any symmetric x, with the target F that `covariance` has.
template <backend On, dtype T>
void shrink(const On& on, input<T> x, scalar_input<T> amount, view<T> y,
            const shrink_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::shrink_problem("shrink", x, amount, params);
  p.write("y", y, {p.n, p.n});
  spd::submit<spd::shrink_formula>(on, p, detail::in_place::allowed);
}

/// Gradients of `shrink`. `damount` has the shape of `amount`, and no axes if that is a number.
template <backend On, detail::spd::readable T>
void shrink_backward(const On& on, view<T> dy, input<T> x, scalar_input<T> amount,
                     optional_output<T> dx, optional_output<T> damount,
                     const shrink_params& params = {}) {
  namespace spd = detail::spd;
  spd::batch_problem p = spd::shrink_problem("shrink_backward", x, amount, params);
  p.read_gradient(dy);
  p.write_gradient("dx", dx);
  p.write_gradient("damount", damount);
  spd::submit<spd::shrink_gradient>(on, p, detail::in_place::allowed);
}

}  // namespace gradkern
