// The definitions of the metrics, and of the formulas that take one.
#pragma once

#include "gradkern/spd/metrics/affine_invariant.hpp"
#include "gradkern/spd/metrics/formulas.hpp"
#include "gradkern/spd/metrics/log_euclidean.hpp"

namespace gradkern::detail::spd {

/// Calls `visit(metric)` with the metric that a mean of this kind is taken in.
template <class Visit>
auto with_metric(mean_kind kind, const Visit& visit) {
  return kind == mean_kind::karcher ? visit(affine_invariant{}) : visit(log_euclidean{});
}

}  // namespace gradkern::detail::spd
