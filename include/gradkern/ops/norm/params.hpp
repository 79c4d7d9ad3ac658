// The parameters and the optional tensors of the norms.
#pragma once

#include <concepts>
#include <optional>
#include <type_traits>

#include "gradkern/core/activation.hpp"
#include "gradkern/core/dtype.hpp"
#include "gradkern/core/overlap.hpp"
#include "gradkern/core/view.hpp"

namespace gradkern {
namespace detail {

/// One value for each channel, stored as `T` or as its accumulator. At most one pointer is set.
template <class T>
struct channel_values {
  using wide_type =
      std::conditional_t<std::is_const_v<T>, const accumulator_t<T>, accumulator_t<T>>;

  GRADKERN_HOST_DEVICE bool present() const { return narrow != nullptr || wide != nullptr; }

  T* narrow = nullptr;
  wide_type* wide = nullptr;
  index_t stride = 0;
};

template <class U, class T>
concept stores_channels_of = std::same_as<std::remove_const_t<U>, std::remove_const_t<T>> ||
    std::same_as<std::remove_const_t<U>, accumulator_t<T>>;

/// What a call needs of a `channel_view`. `written` is empty if the view was read-only.
template <class T>
struct channel_parts {
  std::optional<footprint> memory;
  bool is_const = false;
  channel_values<const T> read;
  channel_values<T> written;
};

struct channel_access;

}  // namespace detail

/// An optional view of shape [C]. Its elements are `T`, or f32 where `T` has 16 bits.
template <class T>
class channel_view {
 public:
  channel_view() = default;
  channel_view(std::nullopt_t /*none*/) {}
  template <detail::stores_channels_of<T> U>
  requires(std::is_const_v<T> || !std::is_const_v<U>) channel_view(const view<U>& given) {
    parts_.memory = detail::footprint{given.data(), sizeof(U), given.sizes(), given.strides()};
    parts_.is_const = std::is_const_v<U>;
    point(parts_.read, given);
    if constexpr (!std::is_const_v<U>) point(parts_.written, given);
  }
  template <class U>
  requires std::convertible_to<view<U>, channel_view> channel_view(
      const std::optional<view<U>>& given) {
    if (given) *this = channel_view(*given);
  }

  explicit operator bool() const { return parts_.memory.has_value(); }

 private:
  friend detail::channel_access;

  template <class Values, class U>
  static void point(Values& values, const view<U>& given) {
    values.stride = given.rank() == 1 && given.size() > 1 ? given.stride(0) : 0;
    if constexpr (sizeof(U) == 2) {
      values.narrow = given.data();
    } else {
      values.wide = given.data();
    }
  }

  detail::channel_parts<std::remove_const_t<T>> parts_;
};

namespace detail {
struct channel_access {
  template <class T>
  static const channel_parts<std::remove_const_t<T>>& of(const channel_view<T>& given) {
    return given.parts_;
  }
};
}  // namespace detail

// NOLINTBEGIN(readability-redundant-member-init)

/// What a norm reads beside x. Any may be absent. A backward call takes the same as its forward.
template <class T>
struct norm_terms {
  channel_view<const T> scale{};
  channel_view<const T> shift{};
  optional_view<const T> residual{};  ///< of the shape of x, and added before the activation
  /// Of batch and instance norm. Training updates them, and evaluation normalises by them.
  channel_view<const T> running_mean{};
  channel_view<const T> running_variance{};
};

/// The gradients of `norm_terms` that a backward call is to write.
template <class T>
struct norm_gradients {
  channel_view<T> scale{};
  channel_view<T> shift{};
  optional_view<T> residual{};
};

/// A backward call takes the same values as its forward.
struct norm_params {
  detail::saturated_index groups = 1;  ///< of `group_norm`
  double eps = 1e-5;                   ///< added to the variance
  double momentum = 0.1;               ///< the weight of this batch in the running statistics
  bool training = true;                ///< false takes the running statistics as the moments
  gradkern::activation activation{};   ///< applied last
};
// NOLINTEND(readability-redundant-member-init)

}  // namespace gradkern
