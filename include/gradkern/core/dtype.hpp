// The element types that kernels accept.
#pragma once

#include <type_traits>

namespace gradkern {

/// How kernels compute on elements stored as `T`: they `widen` each one to `accumulator`, and
/// `narrow` each result once.
template <class T>
struct dtype_traits;

namespace detail {
template <class T>
struct native_dtype {
  using accumulator = T;
  static constexpr T widen(T value) { return value; }
  static constexpr T narrow(T value) { return value; }
};
}  // namespace detail

template <>
struct dtype_traits<float> : detail::native_dtype<float> {
  static constexpr const char* name = "f32";
};

template <>
struct dtype_traits<double> : detail::native_dtype<double> {
  static constexpr const char* name = "f64";
};

template <class T>
concept dtype = requires {
  typename dtype_traits<T>::accumulator;
};

template <class T>
using accumulator_t = typename dtype_traits<std::remove_const_t<T>>::accumulator;

namespace detail {
template <dtype T>
constexpr accumulator_t<T> widen(T value) {
  return dtype_traits<T>::widen(value);
}
template <dtype T>
constexpr T narrow(accumulator_t<T> value) {
  return dtype_traits<T>::narrow(value);
}
}  // namespace detail

}  // namespace gradkern
