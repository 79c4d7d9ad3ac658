// The metrics, and the formulas that take one as a run-time parameter.
//
// A metric is a small struct, in a file of its own. Each of its functions takes an evaluator and an
// item, whose inputs and outputs are listed at the formulas below:
//
//   distance                  and half_square_gradient(scale_at), the gradients of d² / 2 times
//                             scale_at(d, the distance that rounding alone can cause)
//   log_map                   and log_map_gradient(dy)
//   exp_map(v)                and exp_map_gradient(v, dy)
//   geodesic                  and geodesic_gradient
//   mean_gradient             after spd/means/solver.hpp has found the mean's adjoint
//
// ops/spd/metrics.hpp says how its inputs are prepared.
#pragma once

#include "gradkern/ops/spd/formulas.hpp"
#include "gradkern/spd/formulas/flatten.hpp"
#include "gradkern/spd/metrics/affine_invariant.hpp"
#include "gradkern/spd/metrics/bures_wasserstein.hpp"
#include "gradkern/spd/metrics/log_cholesky.hpp"
#include "gradkern/spd/metrics/log_det.hpp"
#include "gradkern/spd/metrics/log_euclidean.hpp"

namespace gradkern::detail::spd {

// Each of these returns `visit(the metric's struct)`.

template <class Visit>
GRADKERN_HOST_DEVICE auto with_flat_metric(spd_metric metric, const Visit& visit) {
  if (metric == spd_metric::logeuclid) return visit(log_euclidean{});
  return metric == spd_metric::logchol ? visit(log_cholesky{}) : visit(euclidean{});
}

template <class Visit>
GRADKERN_HOST_DEVICE auto with_metric(spd_metric metric, const Visit& visit) {
  if (is_flat(metric)) return with_flat_metric(metric, visit);
  return metric == spd_metric::riemann ? visit(affine_invariant{}) : visit(bures_wasserstein{});
}

template <class Visit>
GRADKERN_HOST_DEVICE auto with_distance(spd_metric metric, const Visit& visit) {
  return metric == spd_metric::logdet ? visit(log_det{}) : with_metric(metric, visit);
}

/// a, b -> d or d²
struct distance_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const real_of<E> d =
        with_distance(it.options.metric, [&](auto metric) { return metric.distance(e, it); });
    it.out[0] = scalar(e, it.options.squared ? real_of<E>(d * d) : d);
  }
};

/// The same over all pairs of two sets, which a back end may run in a way of its own.
struct pairwise_formula : distance_formula {};

/// a, b, dy -> da, db. The distance has a cusp at 0, so within rounding of it the gradients are 0.
struct distance_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    using real = real_of<E>;
    const auto scale_at = [&](real distance, real rounding_level) -> real {
      const real dy = it.in[2].full[0];
      if (it.options.squared) return 2.0 * dy;
      return select(distance <= rounding_level, real(0.0), dy / distance);
    };
    with_distance(it.options.metric,
                  [&](auto metric) { metric.half_square_gradient(e, it, scale_at); });
  }
};

/// Input `k` of an item as a matrix, where it is a tangent vector or the gradient of one.
template <evaluator E>
GRADKERN_HOST_DEVICE matrix_of<E> tangent_input(E& e, const item_of<E>& it, int k) {
  return it.options.flattened ? unflatten(e, it.in[k].full, it.in[0].full.rows) : it.in[k].full;
}

/// base, x -> v
struct log_map_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto v =
        with_metric(it.options.metric, [&](auto metric) { return metric.log_map(e, it); });
    it.out[0] = it.options.flattened ? flatten(e, v) : v;
  }
};

/// base, x, dy -> dbase, dx
struct log_map_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto dy = tangent_input(e, it, 2);
    with_metric(it.options.metric, [&](auto metric) { metric.log_map_gradient(e, it, dy); });
  }
};

/// base, v -> x
struct exp_map_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto v = tangent_input(e, it, 1);
    it.out[0] =
        with_metric(it.options.metric, [&](auto metric) { return metric.exp_map(e, it, v); });
  }
};

/// base, v, dy -> dbase, dv
struct exp_map_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto v = tangent_input(e, it, 1);
    with_metric(it.options.metric,
                [&](auto metric) { metric.exp_map_gradient(e, it, v, it.in[2].full); });
    if (it.options.flattened && it.wanted[1]) it.out[1] = flatten(e, it.out[1]);
  }
};

/// from, to, t -> y
struct geodesic_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = with_metric(it.options.metric, [&](auto metric) { return metric.geodesic(e, it); });
  }
};

/// from, to, t, dy -> dfrom, dto, dt
struct geodesic_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    with_metric(it.options.metric, [&](auto metric) { metric.geodesic_gradient(e, it); });
  }
};

/// x, weight, mean, the mean's adjoint Z -> dx, dweight
struct mean_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    with_metric(it.options.metric, [&](auto metric) { metric.mean_gradient(e, it); });
  }
};

}  // namespace gradkern::detail::spd
