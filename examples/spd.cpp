// Averages covariance matrices, and takes a gradient through the matrix logarithm.
#include <cstdio>
#include <exception>
#include <vector>

#include <gradkern/spd.hpp>

namespace gk = gradkern;

int main() try {
  const gk::cpu on{};

  // Three 2 x 2 covariances, in volts squared. Results do not depend on the units.
  std::vector<double> data{4e-12, 1e-12, 1e-12, 2e-12,  2e-12,  0,
                           0,     3e-12, 5e-12, -2e-12, -2e-12, 1e-12};
  const gk::view x(data.data(), {3, 2, 2});

  gk::tensor<double> mean(gk::karcher_mean_shape(x.sizes()));
  const gk::mean_result result = gk::karcher_mean(on, x, mean);
  std::printf("mean: %d iterations\n", result.iterations);

  // The one mean broadcasts over the batch, and is decomposed once.
  gk::tensor<double> distance({3});
  gk::spd_distance(on, mean, x, distance);
  std::printf("distances to it: %.3f %.3f %.3f\n", distance(0), distance(1), distance(2));

  // Forward and backward share one decomposition. The loss is |y|² / 2, so dy is y.
  gk::tensor<double> values({3, 2});
  gk::tensor<double> vectors(x.sizes());
  gk::tensor<double> y(x.sizes());
  gk::tensor<double> dx(x.sizes());
  gk::eigh(on, x, values, vectors);
  gk::logm(on, gk::spectrum{values, vectors}, y);
  gk::logm_backward(on, y, gk::spectrum{values, vectors}, dx);
  std::printf("logm: y(0, 0, 0) = %.3f, dx(0, 0, 0) = %.3e\n", y(0, 0, 0), dx(0, 0, 0));

  // With a status, a bad matrix gives NaN and its cause in place of a gk::numeric_error.
  x(1, 1, 1) = 0;
  gk::tensor<gk::spd_status> status({3});
  gk::logm(on, x, y, {.status = status});
  if (status(1) == gk::spd_status::not_positive_definite) std::puts("matrix 1 is now singular");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
