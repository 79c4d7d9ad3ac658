// Two classifiers of covariance matrices. Each returns a score for each test trial and class.
#pragma once

#include <cstdint>

#include "riemann/trials.hpp"

namespace riemann {

/// Minimum distance to mean. Throws if a class mean takes more than `max_iterations`.
tensor classify_by_mean(const task& job, int max_iterations);

struct spdnet_plan {
  index_t size = 12;  ///< of the matrices after BiMap
  int steps = 100;
  double rate = 0.1;
  std::uint64_t seed = 1;
};

/// Trains an SPDNet. Throws if that does not lower its loss.
tensor classify_by_spdnet(const task& job, const spdnet_plan& plan);

}  // namespace riemann
