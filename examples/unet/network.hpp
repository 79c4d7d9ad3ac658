// A two-level 3D U-Net, with its backward pass written out.
#pragma once

#include <vector>

#include "unet/layers.hpp"

namespace unet {

/// The output of each layer, or the gradient of each. All are channels-last.
struct activations {
  activations(device& on, index_t batch, const triple& extent);

  device_tensor input, stem, skip, pooled, widened, filtered, mixed, merged, decoded;
  /// The log-probabilities of background and foreground.
  device_tensor scores;
};

class network {
 public:
  network(device& on, generator& random);

  /// From `a.input` to `a.scores`.
  void forward(device& on, const activations& a) const;
  /// From `d.scores` to the gradient of every parameter.
  void backward(device& on, const activations& a, const activations& d) const;

  std::vector<const parameter*> parameters() const;

  /// An output depends on no input that is further away than this along an axis.
  static constexpr index_t reach = 10;

 private:
  convolution stem_, encode_, widen_, filter_, mix_, up_, decode_, classify_;
};

}  // namespace unet
