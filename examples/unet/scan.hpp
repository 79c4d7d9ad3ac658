// A scan and its mask, split along axis 0 into a half to train on and a half to score.
#pragma once

#include <string>

#include "unet/common.hpp"

namespace unet {

struct scan {
  tensor image;  ///< [D, H, W], with mean 0 and variance 1
  tensor mask;   ///< the same shape: 1 in the foreground, else 0

  /// The one slice between the halves. Those before it train, and those after it are scored.
  index_t middle() const { return image.size(0) / 2; }
  view training_half(const view& volume) const { return volume.slice(0, 0, middle()); }
  view held_out_half(const view& volume) const {
    return volume.slice(0, middle() + 1, volume.size(0));
  }
};

/// Throws if the files cannot be read, or nothing could be learnt or scored from them.
scan load_scan(const std::string& image_path, const std::string& mask_path);

/// 2 |A and B| / (|A| + |B|), over the held-out half.
double held_out_dice(const scan& data, const view& predicted);

}  // namespace unet
