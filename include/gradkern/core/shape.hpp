// A short list of sizes or strides.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <string>

#include "gradkern/core/error.hpp"
#include "gradkern/core/integer.hpp"

namespace gradkern {

/// The most axes of a shape or a view.
inline constexpr int max_rank = 8;

namespace detail {
template <class R>
concept integer_range = std::integral<std::iter_value_t<decltype(std::begin(std::declval<R&>()))>>;
}  // namespace detail

/// One integer per axis, held inline. Made from a braced list or any range of integers.
class shape {
 public:
  constexpr shape() = default;
  shape(std::initializer_list<detail::any_integer> values) {
    for (const auto value : values) push_back(value.value);
  }
  template <detail::integer_range R>
  shape(const R& values) {
    for (const auto value : values) push_back(static_cast<index_t>(value));
  }

  constexpr int rank() const { return rank_; }
  constexpr std::size_t size() const { return static_cast<std::size_t>(rank_); }
  constexpr const index_t* data() const { return values_.data(); }
  constexpr const index_t* begin() const { return data(); }
  constexpr const index_t* end() const { return data() + rank_; }

  /// A negative axis counts from the end.
  constexpr index_t operator[](int axis) const { return values_[position(axis)]; }
  constexpr index_t& operator[](int axis) { return values_[position(axis)]; }

  void push_back(index_t value) {
    if (rank_ == max_rank) detail::refuse("shape", "more than ", max_rank, " axes were given");
    values_[static_cast<std::size_t>(rank_++)] = value;
  }

  /// The number of elements in a tensor of these sizes.
  constexpr index_t count() const {
    index_t product = 1;
    for (const index_t value : *this) product *= value;
    return product;
  }

  friend bool operator==(const shape& a, const shape& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

  /// "[2, 3, 4]"
  [[gnu::noinline]] friend std::string to_string(const shape& values) {
    std::string text = "[";
    for (const index_t value : values) {
      if (text.size() > 1) text += ", ";
      text += detail::message(value);
    }
    return text += "]";
  }

 private:
  constexpr std::size_t position(int axis) const {
    return static_cast<std::size_t>(axis < 0 ? axis + rank_ : axis);
  }

  std::array<index_t, max_rank> values_{};
  int rank_ = 0;
};

namespace detail {

/// Refuses negative sizes, and sizes whose product, zeros aside, is over 2^`bits`.
[[gnu::noinline]] inline void check_sizes(const char* operation, const char* name,
                                          const shape& sizes, int bits = 56) {
  index_t count = 1;
  for (const index_t size : sizes) {
    if (size < 0) refuse(operation, name, " is ", sizes, ", but no size may be negative");
    if (!product_fits(count, size) || count * size > index_t{1} << bits) {
      refuse(operation, name, " is ", sizes, ", whose product overflows the limit of 2^", bits);
    }
    count *= std::max<index_t>(size, 1);
  }
}

}  // namespace detail
}  // namespace gradkern
