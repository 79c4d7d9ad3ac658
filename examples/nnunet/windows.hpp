// Covers a scan with overlapping windows, and blends their logits, as nnU-Net does.
#pragma once

#include "nnunet/predictor.hpp"

namespace nnunet {

/// The channels-last [1, classes, D, H, W] logits of a [D, H, W] scan. Prints each window's time.
///
/// Windows overlap by half or more. Each counts for less towards its edges, by a Gaussian whose
/// deviation is an eighth of its side. A scan that is too small lies in the middle of zeros.
gk::tensor<float> predict_by_windows(predictor& net, const gk::view<float>& scan,
                                     const triple& window, index_t classes);

}  // namespace nnunet
