// The arguments of a norm, which a fused convolution has too.
#pragma once

#include <optional>

#include "gradkern/ops/norm/params.hpp"
#include "operation.hpp"

namespace gradkern::python {

/// From the two arguments that `gradkern._activation.spell_out` gives.
activation read_activation(call& c, const char* name = "activation",
                           const char* parameters = "activation_parameters");

/// The shape of the moments of x, for the norm that `name` gives: a word, or a number of groups.
shape read_moments_shape(call& c, const char* name, const shape& x);

/// An optional array with a value for each channel, which holds `T` or its accumulator.
template <class T>
class channel_array {
  using wide = accumulator_t<T>;

 public:
  channel_array(call& c, const char* name, access use = access::read) : use_(use) {
    if (c.has(name)) given_ = c.argument_of_either(name, element_of<T>, element_of<wide>, use);
  }

  channel_view<const T> term() const {
    if (use_ == access::write) return as_view<const T, T, wide>(given_);
    return as_view<const T, const T, const wide>(given_);
  }

  /// The call's next result, in this array's dtype.
  channel_view<T> gradient(call& c, const shape& x) const {
    const element type = given_ ? given_->type : element_of<T>;
    return as_view<T, T, wide>(c.result({x.rank() > 1 ? x[1] : 0}, type, channels_first));
  }

 private:
  template <class U, class Narrow, class Wide>
  static channel_view<U> as_view(const std::optional<array>& values) {
    if (!values) return {};
    if (values->type == element_of<T>) return values->as<Narrow>();
    return values->as<Wide>();
  }

  std::optional<array> given_;
  access use_;
};

}  // namespace gradkern::python
