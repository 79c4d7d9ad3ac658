// The network on the CPU or on a GPU, as seen from the host.
#pragma once

#include <memory>
#include <string>

#include "nnunet/weights.hpp"

namespace nnunet {

class predictor {
 public:
  virtual ~predictor() = default;

  /// "the CPU", or the GPU's name.
  virtual std::string name() const = 0;

  /// From [1, 1, window...] to channels-last [1, classes, window...]. Returns the seconds that the
  /// network took, without the transfers.
  virtual double predict(const gk::view<float>& window, const gk::view<float>& logits) = 0;
};

/// 0 threads takes OpenMP's default.
std::unique_ptr<predictor> open_cpu(const weights& trained, const triple& window, int threads);
/// Throws if there is no GPU, or the program was built without CUDA.
std::unique_ptr<predictor> open_gpu(const weights& trained, const triple& window, bool bf16);

}  // namespace nnunet
