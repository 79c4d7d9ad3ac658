#include "riemann/smooth.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <stdexcept>

#include "gradkern/spd.hpp"
#include "riemann/picture.hpp"
#include "support/npy.hpp"

namespace riemann {
namespace {

using field = gk::view<double>;

/// g gᵀ for the gradient g at each voxel. That has rank 1, so a noise floor is added to it.
tensor structure_tensors(const tensor& scan) {
  const auto [darkest, brightest] = std::minmax_element(scan.begin(), scan.end());
  const double range = scan.empty() ? 0 : *brightest - *darkest;
  if (!(range > 0)) throw std::runtime_error("the scan is blank, or holds a NaN");
  constexpr double noise = 0.01;  // of the scan's range, per voxel
  tensor tensors({scan.size(0), scan.size(1), scan.size(2), 3, 3});
  double* next = tensors.data();
  for (index_t voxel = 0; voxel < scan.size(); ++voxel) {
    const auto slope = [&](int axis) {
      const index_t step = scan.stride(axis);
      const index_t at = voxel / step % scan.size(axis);
      const double after = scan.data()[at + 1 < scan.size(axis) ? voxel + step : voxel];
      const double before = scan.data()[at > 0 ? voxel - step : voxel];
      return (after - before) / 2 / range;
    };
    const std::array g{slope(0), slope(1), slope(2)};
    for (std::size_t i = 0; i < 3; ++i) {
      for (std::size_t j = 0; j < 3; ++j) *next++ = g[i] * g[j] + (i == j ? noise * noise : 0);
    }
  }
  return tensors;
}

/// The filter [1 2 1] / 4 along each axis, as the midpoint of two midpoints, so that it needs no
/// sums. The faces of the volume stay as they are.
template <class Midpoint>
tensor smoothed(tensor values, int rounds, const Midpoint& midpoint) {
  const tensor halfway(values.sizes());
  for (int pass = 0; pass < 3 * rounds; ++pass) {
    const int axis = pass % 3;
    const index_t size = values.size(axis);
    if (size < 3) continue;
    midpoint(values.slice(axis, 0, size - 1), values.slice(axis, 1, size),
             halfway.slice(axis, 0, size - 1));
    midpoint(halfway.slice(axis, 0, size - 2), halfway.slice(axis, 1, size - 1),
             values.slice(axis, 1, size - 1));
  }
  return values;
}

void riemannian_midpoint(const field& a, const field& b, const field& middle) {
  gk::geodesic(gk::cpu{}, a, b, 0.5, middle);
}

void euclidean_midpoint(const field& a, const field& b, const field& middle) {
  const index_t row = a.size(2) * a.stride(2);
  for (index_t x = 0; x < a.size(0); ++x) {
    for (index_t y = 0; y < a.size(1); ++y) {
      std::transform(&a(x, y), &a(x, y) + row, &b(x, y), &middle(x, y),
                     [](double p, double q) { return (p + q) / 2; });
    }
  }
}

tensor log_determinants(const tensor& tensors) {
  tensor logs({tensors.size(0), tensors.size(1), tensors.size(2)});
  const double* m = tensors.data();
  for (double& value : logs) {
    value = std::log(m[0] * (m[4] * m[8] - m[5] * m[7]) - m[1] * (m[3] * m[8] - m[5] * m[6]) +
                     m[2] * (m[3] * m[7] - m[4] * m[6]));
    m += 9;
  }
  return logs;
}

/// Prints the ratio of each determinant to the geometric mean of those that went into it, whose
/// logarithm is in `expected`. Returns the largest magnitude of the ratio's logarithm.
double report_swelling(const char* name, const tensor& tensors, const tensor& expected) {
  const tensor logs = log_determinants(tensors);
  double sum = 0;
  double worst = 0;
  for (index_t i = 0; i < logs.size(); ++i) {
    const double excess = logs.data()[i] - expected.data()[i];
    sum += excess;
    worst = std::max(worst, std::abs(excess));
  }
  std::printf("%s smoothing swells determinants %.6f times on average, and %.6f at most.\n", name,
              std::exp(sum / static_cast<double>(logs.size())), std::exp(worst));
  return worst;
}

}  // namespace

void smooth_scan(const smoothing_plan& plan) {
  const tensor raw = structure_tensors(example::read_npy<double>(plan.scan, 3));
  const auto start = std::chrono::steady_clock::now();
  const tensor curved = smoothed(raw, plan.rounds, riemannian_midpoint);
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  std::printf("Smoothed the field %s along geodesics in %.2f s.\n", to_string(raw.sizes()).c_str(),
              took.count());

  const tensor flat = smoothed(raw, plan.rounds, euclidean_midpoint);
  const tensor expected = smoothed(log_determinants(raw), plan.rounds, euclidean_midpoint);
  report_swelling("Euclidean", flat, expected);
  if (report_swelling("Riemannian", curved, expected) > 1e-9) {
    throw std::runtime_error("a geodesic did not keep the determinant");
  }
  write_picture(plan.picture, {&raw, &flat, &curved});
  std::printf("Wrote %s: the field as it was, then Euclidean, then Riemannian.\n",
              plan.picture.c_str());
}

}  // namespace riemann
