// The index type and its arithmetic.
#pragma once

#if __cplusplus < 202002L
#error "gradkern needs C++20: compile with -std=c++20"
#endif

#include <concepts>
#include <cstdint>

#include "gradkern/core/host_device.hpp"

namespace gradkern {

/// The type of every size, stride and offset.
using index_t = std::int64_t;

namespace detail {

// Divisions by a positive `b` that round the same way for either sign of `a`.
GRADKERN_HOST_DEVICE constexpr index_t floor_div(index_t a, index_t b) {
  return a / b - (a % b < 0 ? 1 : 0);
}
GRADKERN_HOST_DEVICE constexpr index_t ceil_div(index_t a, index_t b) {
  return a / b + (a % b > 0 ? 1 : 0);
}
GRADKERN_HOST_DEVICE constexpr index_t round_up(index_t a, index_t b) {
  return ceil_div(a, b) * b;
}

/// The size of the equal pieces, each at most about `limit` and a multiple of `unit`, that cover
/// `total`. Equal pieces leave no sliver at the end.
[[gnu::noinline]] constexpr index_t even_piece(index_t total, index_t limit, index_t unit = 1) {
  const index_t units = total > 0 ? ceil_div(total, unit) : 1;
  const index_t most = limit > unit ? limit / unit : 1;
  return ceil_div(units, ceil_div(units, most)) * unit;
}

/// No count, offset or padded size may pass this, so that sums of a few of them cannot overflow,
/// even in bytes.
inline constexpr index_t max_extent = index_t{1} << 56;

/// Whether the product of two non-negative numbers is at most `max_extent`.
constexpr bool product_fits(index_t a, index_t b) {
  index_t product = 0;
  return !__builtin_mul_overflow(a, b, &product) && product <= max_extent;
}

/// The product of two non-negative numbers, or `max_extent` if that is less.
constexpr index_t capped_product(index_t a, index_t b) {
  return product_fits(a, b) ? a * b : max_extent;
}

/// An integer of any width, or something that converts to one, such as an unscoped enumerator.
template <class I>
concept integer_like = std::convertible_to<I, index_t> && requires(I number) {
  number % 2;
};

/// An `index_t` that a designated initialiser may set from any integer, with no narrowing error. A
/// number out of range becomes the nearest in range, so it cannot wrap into one that a call
/// accepts.
class saturated_index {
 public:
  constexpr saturated_index() = default;
  template <integer_like I>
  constexpr saturated_index(I number) : value_(static_cast<index_t>(number)) {
    const auto given = +number;
    if (static_cast<decltype(+number)>(value_) != given || (value_ > 0) != (given > 0)) {
      value_ = given > 0 ? INT64_MAX : INT64_MIN;
    }
  }

  constexpr operator index_t() const { return value_; }

  constexpr saturated_index& operator+=(index_t other) { return *this = value_ + other; }
  constexpr saturated_index& operator-=(index_t other) { return *this = value_ - other; }
  constexpr saturated_index& operator*=(index_t other) { return *this = value_ * other; }
  constexpr saturated_index& operator/=(index_t other) { return *this = value_ / other; }
  constexpr saturated_index& operator%=(index_t other) { return *this = value_ % other; }
  constexpr saturated_index& operator++() { return *this += 1; }
  constexpr saturated_index& operator--() { return *this -= 1; }
  constexpr index_t operator++(int) { return ++*this - 1; }
  constexpr index_t operator--(int) { return --*this + 1; }

 private:
  index_t value_ = 0;
};

/// A built-in integer, or `conv_params::groups`.
template <class I>
concept whole_number = std::integral<I> || std::same_as<I, saturated_index>;

/// Lets one braced list mix `int`, `std::size_t` and the rest without narrowing errors.
struct any_integer {
  template <std::integral I>
  constexpr any_integer(I number) : value(static_cast<index_t>(number)) {}
  constexpr any_integer(saturated_index number) : value(number) {}
  index_t value;
};

/// The half-open range [begin, end).
struct interval {
  index_t begin = 0;
  index_t end = 0;

  GRADKERN_HOST_DEVICE constexpr index_t size() const { return end > begin ? end - begin : 0; }
  GRADKERN_HOST_DEVICE constexpr bool empty() const { return end <= begin; }
  GRADKERN_HOST_DEVICE constexpr bool contains(index_t i) const { return begin <= i && i < end; }
  constexpr bool operator==(const interval&) const = default;
};

GRADKERN_HOST_DEVICE constexpr interval intersect(interval a, interval b) {
  return {a.begin > b.begin ? a.begin : b.begin, a.end < b.end ? a.end : b.end};
}

/// Piece number `i` of [0, total), cut every `size`.
GRADKERN_HOST_DEVICE constexpr interval piece(index_t i, index_t size, index_t total) {
  return intersect({i * size, (i + 1) * size}, {0, total});
}

/// The `i` in [0, count) for which `first + i * step` lies in [0, size). `step` is positive.
GRADKERN_HOST_DEVICE constexpr interval steps_inside(index_t first, index_t step, index_t count,
                                                     index_t size) {
  if (step == 1) return intersect({-first, size - first}, {0, count});
  return intersect({ceil_div(-first, step), ceil_div(size - first, step)}, {0, count});
}

}  // namespace detail
}  // namespace gradkern
