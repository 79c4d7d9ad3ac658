// Stands in for gpu.cu in a build without CUDA.
#include <stdexcept>

#include "unet/device.hpp"

namespace unet {

std::unique_ptr<device> open_gpu() {
  throw std::runtime_error(
      "--gpu needs a build with CUDA: run ./dev cuda check, which makes "
      "build/cuda/examples/unet/unet");
}

}  // namespace unet
