// Brings a scan's intensities to the scale that a network expects.
#pragma once

#include <cmath>
#include <numeric>
#include <stdexcept>
#include <string>

#include "gradkern/core/tensor.hpp"

namespace example {

/// Gives `image` mean 0 and variance 1. Where that cannot be done, it throws, and names `path`.
inline void standardise(gradkern::tensor<float>& image, const std::string& path) {
  const auto reject = [&](const char* reason) { throw std::runtime_error(path + " " + reason); };
  if (image.empty()) reject("has no voxels");
  const auto count = static_cast<double>(image.size());
  const double mean = std::accumulate(image.begin(), image.end(), 0.0) / count;
  if (!std::isfinite(mean)) reject("holds NaN or infinity; numpy.nan_to_num replaces them");
  double squares = 0;
  for (const float value : image) squares += (value - mean) * (value - mean);
  if (squares == 0) reject("has the same value in every voxel");
  const double deviation = std::sqrt(squares / count);
  for (float& value : image) value = static_cast<float>((value - mean) / deviation);
}

}  // namespace example
