// The parameters of convolution.
#pragma once

#include "gradkern/core/activation.hpp"
#include "gradkern/core/per_axis.hpp"

namespace gradkern {

enum class conv_algorithm {
  /// The fastest, by a model of the problem and the processor.
  automatic,
  /// The plain sum of products.
  direct,
  /// Winograd's wherever it saves multiplies, and the direct one elsewhere. Results that its
  /// rounding could spoil are computed directly.
  winograd,
};

// NOLINTBEGIN(readability-redundant-member-init)

struct conv_params {
  per_axis stride{};                   ///< 1 by default
  per_axis padding{};                  ///< zeros before the input; 0 by default
  per_axis padding_end{};              ///< zeros after it; `padding` by default
  per_axis dilation{};                 ///< 1 by default
  detail::saturated_index groups = 1;  ///< set from any integer, and read as an `index_t`
  conv_algorithm algorithm = conv_algorithm::automatic;
  clamp_range clamp{};      ///< applied last; forward calls only
  bool accumulate = false;  ///< add to the output instead of overwriting it
};
// NOLINTEND(readability-redundant-member-init)

}  // namespace gradkern
