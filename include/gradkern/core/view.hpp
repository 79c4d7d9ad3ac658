// Non-owning strided tensors: the arguments of every call.
#pragma once

#include <algorithm>
#include <concepts>
#include <optional>
#include <type_traits>

#include "gradkern/core/error.hpp"
#include "gradkern/core/shape.hpp"

namespace gradkern {

/// The order in memory of a dense tensor. The logical order is always N, C, spatial.
enum class layout {
  channels_first,  ///< row-major
  channels_last,   ///< row-major, with axis 1 moved to the end
};
inline constexpr layout channels_first = layout::channels_first;
inline constexpr layout channels_last = layout::channels_last;

namespace detail {

inline shape dense_strides(const shape& sizes, layout order) {
  check_sizes("view", "the shape", sizes);
  shape strides = sizes;
  index_t stride = 1;
  const auto place = [&](int axis) {
    strides[axis] = stride;
    stride *= std::max<index_t>(sizes[axis], 1);
  };
  const bool channels_inside = order == channels_last && sizes.rank() > 1;
  if (channels_inside) place(1);
  for (int axis = sizes.rank() - 1; axis >= 0; --axis) {
    if (axis != 1 || !channels_inside) place(axis);
  }
  return strides;
}

inline void check_strides(const shape& sizes, const shape& strides) {
  check_sizes("view", "the shape", sizes);
  if (strides.rank() != sizes.rank()) {
    refuse("view", "the strides are ", strides, ", but the shape ", sizes, " needs ", sizes.rank());
  }
  index_t reach = 0;
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    if (sizes[axis] < 2) continue;
    const index_t step =
        strides[axis] < 0 ? -std::max(strides[axis], -2 * max_extent) : strides[axis];
    if (!product_fits(step, sizes[axis] - 1) || (reach += step * (sizes[axis] - 1)) > max_extent) {
      refuse("view", "the shape ", sizes, " with strides ", strides,
             " overflows the limit of 2^56 on offsets");
    }
  }
}

/// `wanted`, with its -1 replaced by the size that gives it as many elements as `sizes` has.
inline shape reshaped_sizes(const shape& sizes, const shape& wanted) {
  shape result = wanted;
  index_t* inferred = nullptr;
  for (int axis = 0; axis < wanted.rank(); ++axis) {
    if (wanted[axis] >= 0) continue;
    if (wanted[axis] != -1 || inferred != nullptr) {
      refuse("reshape", "the new shape is ", wanted, ", but its only negative size may be one -1");
    }
    inferred = &result[axis];
    *inferred = 1;
  }
  check_sizes("reshape", "the new shape", result);
  if (inferred != nullptr) {
    if (result.count() == 0) {
      refuse("reshape", "the new shape is ", wanted, ", but beside a 0 the -1 could be any size");
    }
    *inferred = sizes.count() / result.count();
  }
  if (result.count() != sizes.count()) {
    refuse("reshape", "the new shape is ", wanted, ", but must hold the ", sizes.count(),
           " elements of the shape ", sizes);
  }
  return result;
}

/// The strides under which `wanted` lists a view's elements in the same row-major order.
///
/// From the last axis to the first, each new axis is split off a run of evenly spaced elements.
/// Where it does not divide the run, the run takes in the next old axis, which must continue it.
inline shape reshaped_strides(const shape& sizes, const shape& strides, const shape& wanted) {
  if (sizes.count() == 0) return dense_strides(wanted, channels_first);
  shape result = wanted;
  index_t run = 1;
  index_t step = 1;
  for (int axis = wanted.rank() - 1, old = sizes.rank() - 1; axis >= 0; --axis) {
    for (; run % wanted[axis] != 0; run *= sizes[old--]) {
      if (sizes[old] == 1) continue;
      if (run == 1) step = strides[old];
      if (strides[old] != step * run) {
        refuse("reshape", "the shape ", sizes, " with strides ", strides, " has no view of shape ",
               wanted, ": copy it to a channels-first tensor first, with gradkern::copy");
      }
    }
    result[axis] = step;
    step *= wanted[axis];
    run /= wanted[axis];
  }
  return result;
}

}  // namespace detail

/// A pointer with sizes and strides, the strides in elements. It is as cheap to pass, and as
/// shallowly const, as a `std::span`.
template <class T>
class view {
 public:
  using element_type = T;
  using value_type = std::remove_const_t<T>;

  view(T* data, const shape& sizes, layout order = channels_first)
      : data_(data), sizes_(sizes), strides_(detail::dense_strides(sizes, order)) {}

  view(T* data, const shape& sizes, const shape& strides)
      : data_(data), sizes_(sizes), strides_(strides) {
    detail::check_strides(sizes, strides);
  }

  template <std::same_as<value_type> U>
  requires std::is_const_v<T> view(const view<U>& other)
      : data_(other.data_), sizes_(other.sizes_), strides_(other.strides_) {}

  view(const view&) = default;
  view& operator=(const view&) & = default;
  /// As in `t.slice(0, 0, 1) = u`, which looks like a copy.
  [[deprecated("assigning to a temporary view copies no element")]] view& operator=(
      const view&) && = default;

  T* data() const { return data_; }
  int rank() const { return sizes_.rank(); }
  const shape& sizes() const { return sizes_; }
  const shape& strides() const { return strides_; }
  /// A negative axis counts from the end.
  index_t size(int axis) const { return sizes_[axis]; }
  index_t stride(int axis) const { return strides_[axis]; }
  /// The number of elements.
  index_t size() const { return sizes_.count(); }
  bool empty() const { return size() == 0; }

  /// The element at one index per axis. Unchecked.
  template <detail::whole_number... Index>
  T& operator()(Index... index) const {
    index_t offset = 0;
    [[maybe_unused]] int axis = 0;
    ((offset += static_cast<index_t>(index) * strides_[axis++]), ...);
    return data_[offset];
  }

  /// The element that comes `position`th in row-major order, whatever the strides. Unchecked.
  T& flat(index_t position) const {
    index_t offset = 0;
    for (int axis = rank() - 1; axis >= 0; --axis) {
      offset += position % sizes_[axis] * strides_[axis];
      position /= sizes_[axis];
    }
    return data_[offset];
  }

  /// The part of this view whose index along `axis` is in [begin, end).
  view slice(int axis, index_t begin, index_t end) const {
    if (axis < -rank() || axis >= rank() || begin < 0 || begin > end || end > size(axis)) {
      detail::refuse("slice", "the range [", begin, ", ", end, ") of axis ", axis,
                     " is not inside the shape ", sizes_);
    }
    view part = *this;
    part.sizes_[axis] = end - begin;
    if (data_ != nullptr && !part.empty()) part.data_ += begin * stride(axis);
    return part;
  }

  /// The same elements, with axis `axes[i]` of this view as axis `i`. For a view that lists its
  /// sizes as N, H, W, C, `permute({0, 3, 1, 2})` gives the order that calls take.
  view permute(const shape& axes) const {
    view turned = *this;
    unsigned named = 0;
    for (int i = 0; i < axes.rank() && axes[i] >= -rank() && axes[i] < rank(); ++i) {
      const auto axis = static_cast<int>(axes[i] < 0 ? axes[i] + rank() : axes[i]);
      named |= 1U << axis;
      turned.sizes_[i] = size(axis);
      turned.strides_[i] = stride(axis);
    }
    if (axes.rank() != rank() || named + 1 != 1U << rank()) {
      detail::refuse("permute", "the axes are ", axes, ", but must name each axis of the shape ",
                     sizes_, " once");
    }
    return turned;
  }

  /// The same elements in the same row-major order, under new sizes, of which one may be -1 to have
  /// it inferred. It never copies: where NumPy's `reshape` would, it throws `invalid_argument`.
  view reshape(const shape& sizes) const {
    const shape known = detail::reshaped_sizes(sizes_, sizes);
    return {data_, known, detail::reshaped_strides(sizes_, strides_, known)};
  }

 private:
  template <class>
  friend class view;

  T* data_;
  shape sizes_;
  shape strides_;
};

/// A view that a call may go without: pass `{}`.
template <class T>
class optional_view : public std::optional<view<T>> {
 public:
  optional_view() = default;
  optional_view(std::nullopt_t /*none*/) {}
  template <class U>
  requires std::convertible_to<view<U>, view<T>> optional_view(const view<U>& given)
      : std::optional<view<T>>(given) {}
  template <class U>
  requires std::convertible_to<view<U>, view<T>> optional_view(const std::optional<view<U>>& given)
      : std::optional<view<T>>(given) {}
};

// A call deduces its dtype from one argument. These spell the others, which convert to it.
template <class T>
using input = std::type_identity_t<view<const T>>;
template <class T>
using output = view<std::remove_const_t<T>>;
template <class T>
using optional_input = std::type_identity_t<optional_view<const T>>;
template <class T>
using optional_output = optional_view<std::remove_const_t<T>>;

}  // namespace gradkern
