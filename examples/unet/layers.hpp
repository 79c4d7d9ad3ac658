// The layers of the network. layers.cpp holds every call to a gradkern kernel.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "gradkern/core/conv/params.hpp"
#include "unet/common.hpp"
#include "unet/profile.hpp"

namespace unet {

/// What all kernel calls share.
struct context {
  std::vector<std::byte> workspace;
  profile times;
};

/// Trained values, with their gradient and Adam's two running means.
struct parameter {
  explicit parameter(const gk::shape& sizes)
      : value(sizes, gk::channels_last), gradient(value), mean(value), square(value) {}

  tensor value, gradient, mean, square;
};

class convolution {
 public:
  enum class kind {
    dense,       ///< 3x3x3, padding 1, then ReLU
    depthwise,   ///< the same, one channel at a time
    transposed,  ///< 2x2x2, stride 2, cropped to the size of its output
    pointwise,   ///< 1x1x1
  };

  convolution(const std::string& name, kind type, index_t in, index_t out, generator& random);

  void forward(context& run, const view& x, const view& y) const;
  /// Sets the gradients of the weights and bias, and dx if given. dy is from before the ReLU.
  void backward(context& run, const view& dy, const view& x, const gk::optional_view<float>& dx);

  std::array<parameter*, 2> parameters() { return {&weights_, &bias_}; }

 private:
  gk::conv_params geometry(const view& x, const view& y) const;
  double operations(const view& x, const view& y) const;

  std::string label_;
  kind kind_;
  parameter weights_;
  parameter bias_;
};

void pool_forward(context& run, const view& x, const view& y);
void pool_backward(context& run, const view& dy, const view& x, const view& dx);

/// Over the channels, in place.
void log_softmax_forward(context& run, const view& x);
void log_softmax_backward(context& run, const view& dy, const view& y);

}  // namespace unet
