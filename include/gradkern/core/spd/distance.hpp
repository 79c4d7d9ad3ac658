// The formulas of the squared and the log-Euclidean distance.
#pragma once

#include "gradkern/core/spd/geometry.hpp"

namespace gradkern::detail::spd {

/// a, b -> d²
struct squared_distance_formula {
  template <engine E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto logs = whitened_logs(e, it.in[0].whitener, it.in[0].full, it.in[1].full, {});
    it.out[0] = scalar(e, dot(logs, logs));
  }
};

/// a, b, dy -> da, db
struct squared_distance_gradient {
  template <engine E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    half_square_gradient(e, it, [&](real_of<E> /*distance*/) { return 2.0 * it.in[2].full[0]; });
  }
};

/// logm a, logm b -> d
struct log_euclidean_distance_formula {
  template <engine E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    const auto gap = difference(e, it.in[0].full, it.in[1].full);
    it.out[0] = scalar(e, sqrt(dot(gap, gap)));
  }
};

/// logm a, logm b, dy -> the gradients of the first two
struct log_euclidean_distance_gradient {
  template <engine E>
  GRADKERN_HOST_DEVICE static void apply(E& e, item_of<E>& it) {
    using real = real_of<E>;
    const auto& a = it.in[0].full;
    const auto gap = difference(e, a, it.in[1].full);
    const real distance = sqrt(dot(gap, gap));
    // The dtype rounds each eigenvalue, and f64 rounds both its computation and its logarithm.
    const real rounding =
        static_cast<double>(a.rows) * (it.epsilon + 4 * f64_epsilon * (1.0 + sqrt(dot(a, a))));
    const real scale = select(distance <= rounding, real(0.0), it.in[2].full[0] / distance);
    if (it.wanted[0]) it.out[0] = scaled(e, scale, gap);
    if (it.wanted[1]) it.out[1] = scaled(e, -scale, gap);
  }
};

}  // namespace gradkern::detail::spd
