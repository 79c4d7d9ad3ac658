// The formulas that take a metric as a parameter.
//
// A metric is a small struct, in a file of its own. Its distances come from three functions:
//
//   squared_distance(e, a, b)               d², for two prepared matrices
//   half_square_gradient(e, item, scale_at) the gradients of d² / 2, times scale_at(d)
//   rounding_level(a, epsilon)              the distance from a that rounding alone can cause
//
// It names a formula and a gradient for each of `log_map`, `exp_map`, `geodesic`, `transport`,
// `tangent` and `untangent` that it offers. For its mean it has the terms that spd/means/ sums, and
// the formula `mean_gradient`. ops/spd/metrics.hpp says how its inputs are prepared, and
// ops/list.hpp which of its formulas are compiled.
#pragma once

#include "gradkern/ops/spd/formulas.hpp"
#include "gradkern/spd/arguments/prepared.hpp"
#include "gradkern/spd/linalg/algebra.hpp"

namespace gradkern::detail::spd {

/// a, b -> d
template <class Metric>
struct distance_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = scalar(e, sqrt(Metric::squared_distance(e, it.in[0], it.in[1])));
  }
};

/// a, b, dy -> da, db. The distance has a cusp at 0, so within rounding of it the gradients are 0.
template <class Metric>
struct distance_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    using real = real_of<E>;
    Metric::half_square_gradient(e, it, [&](real distance) {
      const real level = Metric::rounding_level(it.in[0], it.epsilon);
      return select(distance <= level, real(0.0), it.in[2].full[0] / distance);
    });
  }
};

/// a, b -> d²
template <class Metric>
struct squared_distance_formula {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    it.out[0] = scalar(e, Metric::squared_distance(e, it.in[0], it.in[1]));
  }
};

/// a, b, dy -> da, db
template <class Metric>
struct squared_distance_gradient {
  template <evaluator E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    Metric::half_square_gradient(e, it,
                                 [&](real_of<E> /*distance*/) { return 2.0 * it.in[2].full[0]; });
  }
};

template <class Metric>
struct log_map_formula : Metric::log_map {};
template <class Metric>
struct log_map_gradient : Metric::log_map_gradient {};

template <class Metric>
struct exp_map_formula : Metric::exp_map {};
template <class Metric>
struct exp_map_gradient : Metric::exp_map_gradient {};

template <class Metric>
struct geodesic_formula : Metric::geodesic {};
template <class Metric>
struct geodesic_gradient : Metric::geodesic_gradient {};

template <class Metric>
struct transport_formula : Metric::transport {};
template <class Metric>
struct transport_gradient : Metric::transport_gradient {};

template <class Metric>
struct tangent_formula : Metric::tangent {};
template <class Metric>
struct tangent_gradient : Metric::tangent_gradient {};

template <class Metric>
struct untangent_formula : Metric::untangent {};
template <class Metric>
struct untangent_gradient : Metric::untangent_gradient {};

}  // namespace gradkern::detail::spd
