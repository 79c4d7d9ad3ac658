// What a call must know of a metric: its name, and how its formulas want their inputs prepared. The
// mathematics of each is one file of spd/metrics/.
#pragma once

#include "gradkern/ops/spd/argument.hpp"

namespace gradkern::detail::spd {

struct affine_invariant;
struct log_euclidean;

/// Which metric a mean is taken in. It is a run-time value, so that one solver serves them all.
enum class mean_kind { karcher, log_euclidean };

/// `base` is for the first matrix of a distance, map or geodesic, and for a mean. `point` is for
/// the other matrix, and for a mean's samples.
template <class Metric>
struct metric_traits;

template <>
struct metric_traits<affine_invariant> {
  static constexpr mean_kind mean = mean_kind::karcher;
  static constexpr preparation base = preparation::base;
  static constexpr preparation point = preparation::symmetric;
  // Any other factor of the base would rotate a tangent vector's coordinates.
  static constexpr preparation tangent_base = preparation::inverse_root;
  static constexpr preparation untangent_base = preparation::root;
};

template <>
struct metric_traits<log_euclidean> {
  static constexpr mean_kind mean = mean_kind::log_euclidean;
  static constexpr preparation base = preparation::logarithm;
  static constexpr preparation point = preparation::logarithm;
};

}  // namespace gradkern::detail::spd
