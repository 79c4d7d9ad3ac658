// The parameters of average pooling and of resampling.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <optional>
#include <span>

#include "gradkern/core/per_axis.hpp"

namespace gradkern {

namespace detail {
template <class R>
concept real_range =
    std::floating_point<std::iter_value_t<decltype(std::begin(std::declval<R&>()))>>;
}  // namespace detail

/// Unset, one factor for every spatial axis, or a list with one factor for each.
class scale_factors {
 public:
  scale_factors() = default;
  scale_factors(double factor) { append(factor); }
  scale_factors(std::initializer_list<double> factors) {
    for (const double factor : factors) append(factor);
  }
  template <detail::real_range R>
  scale_factors(const R& factors) {
    for (const double factor : factors) append(factor);
  }

  bool is_set() const { return count_ > 0; }
  /// The numbers as they were given.
  std::span<const double> values() const { return {values_.data(), count_}; }

 private:
  void append(double factor) {
    if (count_ == values_.size()) {
      detail::refuse("scale_factors",
                     "more than 3 were given, but there are at most 3 spatial axes");
    }
    values_[count_++] = factor;
  }

  std::array<double, 3> values_{};
  std::size_t count_ = 0;
};

enum class resample_mode {
  nearest,        ///< output o copies input floor(o / scale)
  nearest_exact,  ///< output o copies input floor((o + 0.5) / scale), the one under its centre
  linear,         ///< linear, bilinear or trilinear, by the number of spatial axes
};

// NOLINTBEGIN(readability-redundant-member-init)

/// Each of the first four takes one number, or one for each spatial axis.
struct avg_pool_params {
  per_axis kernel{};       ///< required
  per_axis stride{};       ///< `kernel` by default
  per_axis padding{};      ///< before the first cell; 0 by default
  per_axis padding_end{};  ///< after the last cell; `padding` by default
  /// Rounds the output size up, then drops a last window that would start in the end padding.
  bool ceil_mode = false;
  /// Whether the padding in a window counts among the cells that its sum is divided by.
  bool count_include_pad = true;
  /// Divides every window's sum, in place of its number of cells.
  std::optional<index_t> divisor{};
};

struct resample_params {
  resample_mode mode = resample_mode::nearest;
  /// Lines up the centres of the first and last cells, and not their outer edges. For `linear`.
  bool align_corners = false;
  /// Outputs for each input. Unset, it is the ratio of the sizes. Set, y has `resample_shape`.
  scale_factors scale{};
};
// NOLINTEND(readability-redundant-member-init)

}  // namespace gradkern
