// The weights of a PlainConvUNet, and the architecture that their shapes tell.
#pragma once

#include <filesystem>
#include <vector>

#include "nnunet/common.hpp"

namespace nnunet {

struct conv_weights {
  gk::tensor<float> w, bias;
};

/// A convolution, and the instance norm after it.
struct block_weights {
  conv_weights conv;
  gk::tensor<float> scale, shift;
};

struct encoder_stage {
  block_weights first, second;
  triple stride{1, 1, 1};  ///< of `first`

  index_t width() const { return second.scale.size(); }
};

struct decoder_stage {
  conv_weights up;  ///< transposed, with its kernel as its stride
  block_weights first, second;
};

struct weights {
  std::vector<encoder_stage> encoder;  ///< from the finest level down
  std::vector<decoder_stage> decoder;  ///< from the level above the coarsest up
  conv_weights head;

  index_t classes() const { return head.bias.size(); }
};

/// The files of `folder` that are named as export_weights.py names them.
std::vector<std::filesystem::path> weight_files(const std::filesystem::path& folder);

/// Throws if a tensor is missing, misshapen or not finite, or has no place in the network.
weights load_weights(const std::filesystem::path& folder);

/// Throws unless the network can run on a window of this size.
void check_window(const weights& trained, const triple& window);

}  // namespace nnunet
