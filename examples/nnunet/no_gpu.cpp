// Stands in for gpu.cpp in a build without CUDA.
#include <stdexcept>

#include "nnunet/predictor.hpp"

namespace nnunet {

std::unique_ptr<predictor> open_gpu(const weights& /*trained*/, const triple& /*window*/,
                                    bool /*bf16*/) {
  throw std::runtime_error(
      "--gpu needs a build with CUDA: run ./dev cuda check, which makes "
      "build/cuda/examples/nnunet/nnunet");
}

}  // namespace nnunet
