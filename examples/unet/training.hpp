// Trains the network with Adam on random patches.
#pragma once

#include "unet/network.hpp"
#include "unet/scan.hpp"

namespace unet {

struct schedule {
  int steps = 300;
  double rate = 3e-3;  ///< for the first half; it then falls linearly to 0
  index_t patch = 32;  ///< the side of a patch, where the training half is that large
};

/// Prints its progress and then the time of each kernel. Returns the mean seconds of a step.
double train(device& on, const network& net, const scan& data, const schedule& plan,
             generator& random);

}  // namespace unet
