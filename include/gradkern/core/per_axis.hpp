// A parameter with one value per spatial axis.
#pragma once

#include <concepts>
#include <initializer_list>

#include "gradkern/core/shape.hpp"

namespace gradkern {

/// Unset, one number for every spatial axis, or a list with one number for each.
class per_axis {
 public:
  per_axis() = default;
  template <detail::whole_number I>
  per_axis(I value) : values_{value} {}
  per_axis(std::initializer_list<detail::any_integer> values) : values_(values) {}
  template <detail::integer_range R>
  per_axis(const R& values) : values_(values) {}

  bool is_set() const { return values_.rank() > 0; }
  /// The numbers as they were given.
  const shape& values() const { return values_; }

 private:
  shape values_;
};

}  // namespace gradkern
