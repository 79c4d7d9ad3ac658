// The table of operations, and the typed calls that they are written in.
#pragma once

#include <concepts>
#include <functional>
#include <map>
#include <string>

#include "call.hpp"
#include "gradkern/core/half.hpp"
#include "gradkern/core/per_axis.hpp"

/// An overloaded function of the library, as a value.
#define GRADKERN_LIFT(name) [](const auto&... arguments) { return gradkern::name(arguments...); }

namespace gradkern::python {

using operation = std::function<void(call&)>;
using operation_table = std::map<std::string, operation, std::less<>>;

void add_conv(operation_table& table);
void add_fused(operation_table& table);
void add_norm(operation_table& table);
void add_pool(operation_table& table);
void add_resample(operation_table& table);
void add_softmax(operation_table& table);
void add_spectral(operation_table& table);
void add_geometry(operation_table& table);
void add_statistics(operation_table& table);

template <class T>
inline constexpr element element_of = std::same_as<T, float>      ? element::float32
                                      : std::same_as<T, double>   ? element::float64
                                      : std::same_as<T, bfloat16> ? element::bfloat16
                                      : std::same_as<T, float16>  ? element::float16
                                      : std::same_as<T, index_t>  ? element::int64
                                                                  : element::int32;

/// The arrays of a call that hold `T`.
template <class T>
class arrays {
 public:
  explicit arrays(call& source) : source_(&source) {}

  view<const T> input(const char* name) const {
    return source_->argument(name, element_of<T>, access::read).template as<const T>();
  }

  optional_view<const T> optional_input(const char* name) const {
    if (!source_->has(name)) return {};
    return input(name);
  }

  view<T> output(const shape& sizes, layout order = channels_first) const {
    return optional_output(sizes, order).value();
  }

  optional_view<T> optional_output(const shape& sizes, layout order = channels_first) const {
    const std::optional<array> result = source_->result(sizes, element_of<T>, order);
    if (!result) return {};
    return result->template as<T>();
  }

 private:
  call* source_;
};

/// The operation that calls `body(call, arrays<T>)`, where the first array holds `T`.
template <class... T, class Body>
operation for_dtypes(Body body) {
  return [body](call& c) {
    const element type = c.dtype({element_of<T>...});
    ((type == element_of<T> ? body(c, arrays<T>(c)) : void()), ...);
  };
}

template <class Body>
operation for_every_dtype(Body body) {
  return for_dtypes<float, double, bfloat16, float16>(body);
}

// An absent parameter keeps the library's default.

inline void read(call& c, const char* name, per_axis& value) {
  if (c.has(name)) value = c.integers(name);
}

template <class Value>
void read(call& c, const char* name, Value& value) {
  if (!c.has(name)) return;
  if constexpr (std::integral<Value>) {
    value = c.integer(name);
  } else {
    value = c.number(name);
  }
}

/// The layout that was asked for, or else the one that `like` has.
template <class T>
layout result_layout(call& c, const view<T>& like) {
  if (c.has("layout")) {
    return static_cast<layout>(c.choice("layout", {"channels_first", "channels_last"}));
  }
  const bool inside = like.rank() > 2 && like.size(1) > 1 && like.stride(1) == 1;
  return inside && like.size() > like.size(0) * like.size(1) ? channels_last : channels_first;
}

}  // namespace gradkern::python
