// What a fused convolution does to its input and to its result.
#pragma once

#include "gradkern/ops/norm/params.hpp"

namespace gradkern {

// NOLINTBEGIN(readability-redundant-member-init)

/// The convolution reads activation((x - mean) / sqrt(variance + eps) * scale + shift). Its padding
/// stays zero. Without `moments` there is no norm, and only the activation applies.
template <class T>
struct conv_prologue {
  /// [N, G, 2] for group or instance norm, or [1, C, 2] for batch norm.
  optional_view<const double> moments{};
  channel_view<const T> scale{};
  channel_view<const T> shift{};
  gradkern::activation activation{};
  double eps = 1e-5;
  /// Whether the moments were measured on x, so that its gradient flows through them too.
  bool training = true;

  bool is_set() const { return moments || activation != gradkern::activation{}; }
};

/// y = activation(convolution + bias + residual).
template <class T>
struct conv_epilogue {
  optional_view<const T> residual{};  ///< of the shape of y. It may be y
  gradkern::activation activation{};
  /// Receives the moments of y. Its shape says which norm they are for, as in the prologue.
  optional_view<double> moments{};
  /// Receives the activation's argument. The gradient needs it, unless y tells the slope, as it
  /// does for a clamp and for a leaky ReLU whose slope is not negative.
  optional_view<T> preactivation{};
};

/// A backward call takes the same as its forward.
template <class T>
struct conv_fusion {
  conv_prologue<T> prologue{};
  conv_epilogue<T> epilogue{};
};

/// The gradients that a fused backward call is to write.
template <class T>
struct conv_gradients {
  optional_view<T> x{};
  optional_view<T> w{};
  optional_view<T> bias{};
  optional_view<T> residual{};  ///< it may be dy
  channel_view<T> scale{};      ///< this and the next need the gradient of x too
  channel_view<T> shift{};
};
// NOLINTEND(readability-redundant-member-init)

}  // namespace gradkern
