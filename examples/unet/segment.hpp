// Runs the trained network over a whole scan.
#pragma once

#include "unet/network.hpp"

namespace unet {

/// 1 where the network finds the foreground in a [D, H, W] image, else 0. It goes tile by tile,
/// so the network's memory does not grow with the image.
tensor segment(device& on, const network& net, const view& image);

}  // namespace unet
