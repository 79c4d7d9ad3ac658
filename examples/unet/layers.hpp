// The layers that have weights.
#pragma once

#include <string>

#include "gradkern/ops/conv/params.hpp"
#include "unet/device.hpp"

namespace unet {

/// Trained values, with their gradient and Adam's two running means.
struct parameter {
  parameter(device& on, const gk::shape& sizes)
      : value(on, sizes), gradient(on, sizes), mean(on, sizes), square(on, sizes) {}

  device_tensor value, gradient, mean, square;
};

struct convolution {
  enum class kind {
    dense,       ///< 3x3x3, padding 1, then ReLU
    depthwise,   ///< the same, one channel at a time
    transposed,  ///< 2x2x2, stride 2, cropped to the size of its output
    pointwise,   ///< 1x1x1
  };

  convolution(device& on, const std::string& name, kind of_kind, index_t in, index_t out,
              generator& random);

  bool is_transposed() const { return type == kind::transposed; }
  bool has_relu() const { return type == kind::dense || type == kind::depthwise; }
  gk::activation activation() const { return has_relu() ? gk::relu : gk::activation{}; }
  gk::conv_params geometry(const view& x, const view& y) const;
  /// Those of the direct sum, in one pass.
  double operations(const view& x, const view& y) const;

  std::string label;
  kind type;
  parameter weights;
  parameter bias;
};

}  // namespace unet
