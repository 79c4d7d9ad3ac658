// A two-level 3D U-Net, with its backward pass written out.
#pragma once

#include <vector>

#include "unet/layers.hpp"

namespace unet {

/// The output of each layer, or the gradient of each. All are channels-last.
struct activations {
  activations(index_t batch, const triple& extent);

  tensor input, stem, skip, pooled, widened, filtered, mixed, merged, decoded;
  /// The log-probabilities of background and foreground.
  tensor scores;
};

class network {
 public:
  explicit network(generator& random);

  /// From `a.input` to `a.scores`.
  void forward(context& run, const activations& a) const;
  /// From `d.scores` to the gradient of every parameter.
  void backward(context& run, const activations& a, const activations& d);

  std::vector<parameter*> parameters();

  /// An output depends on no input that is further away than this along an axis.
  static constexpr index_t reach = 10;

 private:
  convolution stem_, encode_, widen_, filter_, mix_, up_, decode_, classify_;
};

}  // namespace unet
