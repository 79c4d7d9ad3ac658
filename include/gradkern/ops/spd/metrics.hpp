// What a call must know of a metric: how its formulas want their inputs prepared, and which calls
// it serves. The mathematics of each is one file of spd/metrics/.
#pragma once

#include "gradkern/ops/spd/argument.hpp"
#include "gradkern/ops/spd/params.hpp"

namespace gradkern::detail::spd {

struct metric_traits {
  preparation base;   ///< of the first matrix of a distance, map or geodesic, and of a mean
  preparation point;  ///< of the other matrix, and of a mean's samples
  domain allowed = domain::definite;
};

inline metric_traits traits_of(const char* operation, spd_metric metric) {
  switch (metric) {
    case spd_metric::riemann:
      return {preparation::base, preparation::symmetric};
    case spd_metric::logeuclid:
      return {preparation::logarithm, preparation::logarithm};
    case spd_metric::logchol:
      return {preparation::log_cholesky, preparation::log_cholesky};
    case spd_metric::wasserstein:
      return {preparation::spectral_base, preparation::symmetric};
    case spd_metric::euclid:
      return {preparation::symmetric, preparation::symmetric, domain::finite};
    case spd_metric::logdet:
      return {preparation::pivots, preparation::pivots};
  }
  refuse(operation, "metric is ", static_cast<int>(metric), ", which is no spd_metric");
}

/// The same, for a call that needs more of a metric than its distance.
inline metric_traits manifold_traits_of(const char* operation, spd_metric metric) {
  if (metric == spd_metric::logdet) {
    refuse(operation, "metric is logdet, which has only distances. Choose riemann, logeuclid, ",
           "logchol, wasserstein or euclid");
  }
  return traits_of(operation, metric);
}

/// For a call that offers no choice of metric.
inline void expect_no_metric(const char* operation, spd_metric metric) {
  if (metric != spd_metric::riemann) refuse(operation, "metric is set, but this call takes none");
}

/// Whether the metric is Euclidean in the coordinates that its inputs are prepared as.
GRADKERN_HOST_DEVICE constexpr bool is_flat(spd_metric metric) {
  return metric == spd_metric::logeuclid || metric == spd_metric::logchol ||
         metric == spd_metric::euclid;
}

/// What a formula of spd/metrics/ is asked for. These are run-time values, so that one kernel
/// serves every metric.
struct metric_options {
  spd_metric metric = spd_metric::riemann;
  bool squared = false;    ///< of a distance
  bool flattened = false;  ///< whether a tangent vector is given by its n (n + 1) / 2 coordinates
};

}  // namespace gradkern::detail::spd
