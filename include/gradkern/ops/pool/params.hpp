// The parameters of max pooling.
#pragma once

#include "gradkern/core/per_axis.hpp"

namespace gradkern {

// NOLINTBEGIN(readability-redundant-member-init)

/// Each of the first five takes one number, or one for each spatial axis.
struct pool_params {
  per_axis kernel{};       ///< required
  per_axis stride{};       ///< `kernel` by default
  per_axis padding{};      ///< before the first cell; 0 by default
  per_axis padding_end{};  ///< after the last cell; `padding` by default
  per_axis dilation{};     ///< 1 by default
  /// Rounds the output size up, then drops a last window that would start in the end padding.
  bool ceil_mode = false;
};
// NOLINTEND(readability-redundant-member-init)

}  // namespace gradkern
