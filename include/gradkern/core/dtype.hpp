// The element types that kernels accept.
#pragma once

#include <type_traits>

#include "gradkern/core/half.hpp"

namespace gradkern {

/// How kernels compute on elements stored as `T`: they `widen` each one to `accumulator`, and
/// `narrow` each result once.
template <class T>
struct dtype_traits;

namespace detail {
template <class T, class Accumulator>
struct computed_in {
  using accumulator = Accumulator;
  static constexpr Accumulator widen(T value) { return static_cast<Accumulator>(value); }
  static constexpr T narrow(Accumulator value) { return static_cast<T>(value); }
};
}  // namespace detail

template <>
struct dtype_traits<float> : detail::computed_in<float, float> {
  static constexpr const char* name = "f32";
};

template <>
struct dtype_traits<double> : detail::computed_in<double, double> {
  static constexpr const char* name = "f64";
};

template <>
struct dtype_traits<bfloat16> : detail::computed_in<bfloat16, float> {
  static constexpr const char* name = "bf16";
};

template <>
struct dtype_traits<float16> : detail::computed_in<float16, float> {
  static constexpr const char* name = "f16";
};

/// An element type that calls accept: f32, f64, bf16 or f16.
template <class T>
concept dtype = requires {
  typename dtype_traits<T>::accumulator;
};

/// The type in which sums of `T` are kept.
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
