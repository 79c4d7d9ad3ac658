// Gives each trial the class whose Riemannian mean is nearest.
#include <cstdio>
#include <stdexcept>
#include <string>

#include "gradkern/spd.hpp"
#include "riemann/classifiers.hpp"

namespace riemann {

tensor classify_by_mean(const task& job, int max_iterations) {
  const gk::cpu on{};

  // A row of weights picks out one class, so one call finds every mean.
  const tensor weights({job.classes, job.labels.size()});
  for (std::size_t i = 0; i < job.labels.size(); ++i) weights(job.labels[i], i) = 1;
  const tensor means(gk::karcher_mean_shape(job.train.sizes(), weights.sizes()));
  const gk::mean_result result =
      gk::karcher_mean(on, job.train, weights, means, {.max_iterations = max_iterations});
  if (!result.converged) {
    throw std::runtime_error("a class mean did not converge in " + std::to_string(max_iterations) +
                             " iterations");
  }
  std::printf("means in %d iterations; ", result.iterations);

  tensor scores(gk::spd_pairwise_distance_shape(job.test.sizes(), means.sizes()));
  gk::spd_pairwise_distance(on, job.test, means, scores);
  for (double& distance : scores) distance = -distance;
  return scores;
}

}  // namespace riemann
