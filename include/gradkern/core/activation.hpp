// The activations that a call can apply to its results.
#pragma once

#include <limits>

#include "gradkern/core/error.hpp"

namespace gradkern {

/// Results are held to [min, max]. NaN stays NaN.
struct clamp_range {
  double min = -std::numeric_limits<double>::infinity();
  double max = std::numeric_limits<double>::infinity();

  constexpr bool operator==(const clamp_range&) const = default;
};
inline constexpr clamp_range relu{.min = 0};
inline constexpr clamp_range relu6{.min = 0, .max = 6};

enum class activation_kind { identity, clamp, leaky_relu, silu, gelu, gelu_tanh, elu, hardswish };

/// One of the constants and functions below, or a `clamp_range` such as `relu`. The default changes
/// nothing.
struct activation {
  constexpr activation() = default;
  constexpr activation(const clamp_range& bounds)
      : kind(bounds == clamp_range{} ? activation_kind::identity : activation_kind::clamp),
        range(bounds) {}
  constexpr explicit activation(activation_kind which, double parameter = 0)
      : kind(which), alpha(parameter) {}

  constexpr bool operator==(const activation&) const = default;

  activation_kind kind = activation_kind::identity;
  double alpha = 0;  ///< of `leaky_relu` and `elu`
  clamp_range range;
};

/// x, or `slope * x` for x up to 0.
constexpr activation leaky_relu(double slope = 0.01) {
  return activation(activation_kind::leaky_relu, slope);
}
/// x, or `alpha * (exp(x) - 1)` for x up to 0.
constexpr activation elu(double alpha = 1) {
  return activation(activation_kind::elu, alpha);
}
/// x / (1 + exp(-x))
inline constexpr activation silu{activation_kind::silu};
/// x times the normal distribution function of x, and its approximation by tanh.
inline constexpr activation gelu{activation_kind::gelu};
inline constexpr activation gelu_tanh{activation_kind::gelu_tanh};
/// x * clamp(x + 3, 0, 6) / 6
inline constexpr activation hardswish{activation_kind::hardswish};

namespace detail {

inline void check_clamp(const char* operation, const clamp_range& range) {
  if (range.min <= range.max) return;
  refuse(operation, "clamp is [", range.min, ", ", range.max,
         "], but its min must be at most its max");
}

inline void check_activation(const char* operation, const activation& given) {
  if (given.kind < activation_kind::identity || given.kind > activation_kind::hardswish) {
    refuse(operation, "the activation's kind is ", static_cast<int>(given.kind),
           ", which is no activation_kind");
  }
  constexpr double most = std::numeric_limits<float>::max();
  if (!(given.alpha >= -most && given.alpha <= most)) {
    refuse(operation, "the activation's slope or alpha is ", given.alpha,
           ", but must be finite in f32");
  }
  check_clamp(operation, given.range);
}

}  // namespace detail
}  // namespace gradkern
