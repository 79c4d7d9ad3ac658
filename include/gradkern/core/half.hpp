// The 16-bit floating-point types. They only store: arithmetic is done in float.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <limits>

#include "gradkern/core/strict_math.hpp"

namespace gradkern {
namespace detail {

// A format converts between floats and its own bits, held in the low half of 32-bit words. `Real`
// and `Word` are float and uint32_t, or vectors of them. No conversion depends on whether the
// processor flushes subnormals.

/// The upper half of a float: 8 bits of exponent and 7 of fraction.
struct bf16_format {
  static constexpr int fraction_bits = 7;

  template <class Real, class Word>
  [[gnu::always_inline]] static constexpr Real decode(Word bits) {
    return std::bit_cast<Real>(bits << 16);
  }

  template <class Word, class Real>
  [[gnu::always_inline]] static constexpr Word encode(Real value) {
    const auto bits = std::bit_cast<Word>(value);
    const Word rounded = bits + 0x7fffU + (bits >> 16 & 1U);
    // Rounding would carry some NaNs into zero, and cut others down to infinity.
    // NOLINTNEXTLINE(misc-redundant-expression)
    return (rounded | (value != value ? ~Word{} : Word{})) >> 16;
  }
};

/// IEEE 754 binary16: 5 bits of exponent and 10 of fraction.
struct f16_format {
  static constexpr int fraction_bits = 10;
  static constexpr std::uint32_t rebias = (127U - 15) << 23;
  static constexpr auto least_normal = std::bit_cast<std::uint32_t>(0x1p-14F);
  static constexpr auto overflow = std::bit_cast<std::uint32_t>(0x1p16F);
  // The floats from 0.5 up are as far apart as subnormals, so adding 0.5 lines the two up.
  static constexpr auto one_half = std::bit_cast<std::uint32_t>(0.5F);

  template <class Real, class Word>
  [[gnu::always_inline]] static constexpr Real decode(Word bits) {
    const Word magnitude = bits & 0x7fffU;
    const Word normal = (magnitude << 13) + rebias;
    const auto subnormal = std::bit_cast<Word>(std::bit_cast<Real>(magnitude + one_half) - 0.5F);
    const Word finite = normal < least_normal ? subnormal : normal;
    return std::bit_cast<Real>((normal < overflow ? finite : normal + rebias) | (bits & 0x8000U)
                                                                                    << 16);
  }

  template <class Word, class Real>
  [[gnu::always_inline]] static constexpr Word encode(Real value) {
    const auto bits = std::bit_cast<Word>(value);
    const Word magnitude = bits & 0x7fffffffU;
    const Word clamped = magnitude < overflow ? magnitude : Word{} + overflow;
    const Word normal = (clamped - rebias + 0xfffU + (clamped >> 13 & 1U)) >> 13;
    const Word subnormal = std::bit_cast<Word>(std::bit_cast<Real>(clamped) + 0.5F) - one_half;
    const Word number = clamped < least_normal ? subnormal : normal;
    const Word quiet_nan = (magnitude >> 13 & 0x3ffU) | 0x7e00U;
    return (magnitude > 0x7f800000U ? quiet_nan : number) | (bits >> 16 & 0x8000U);
  }
};

/// Of the two floats around `value`, the odd one. Rounding that again, to fewer bits, gives what
/// rounding `value` would have: the nearest float might be a tie that `value` is not.
constexpr float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  const bool above = nearest > value;
  if (!above && !(nearest < value)) return nearest;
  const std::uint32_t overshoot = above == (value > 0) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(nearest) - overshoot) | 1U);
}

/// A 16-bit number in `Format`. Conversions are explicit. They round once, to nearest even, and
/// keep NaN a NaN.
template <class Format>
class half {
 public:
  using format = Format;

  half() = default;
  constexpr explicit half(float value)
      : bits_(static_cast<std::uint16_t>(Format::template encode<std::uint32_t>(value))) {}
  constexpr explicit half(double value) : half(round_to_odd(value)) {}
  template <std::integral Integer>
  constexpr explicit half(Integer value) : half(static_cast<double>(value)) {}

  constexpr explicit operator float() const {
    return Format::template decode<float>(std::uint32_t{bits_});
  }
  constexpr explicit operator double() const { return static_cast<float>(*this); }

  static constexpr half from_bits(std::uint16_t bits) { return std::bit_cast<half>(bits); }
  constexpr std::uint16_t bits() const { return bits_; }

  friend constexpr bool operator==(half a, half b) {
    return static_cast<float>(a) == static_cast<float>(b);
  }

 private:
  std::uint16_t bits_;
};

}  // namespace detail

/// The range of float, with 8 significant bits.
using bfloat16 = detail::half<detail::bf16_format>;
/// IEEE 754 binary16: up to 65504, with 11 significant bits.
using float16 = detail::half<detail::f16_format>;

}  // namespace gradkern

// Without this, generic code would get zeros from the primary template, and no error.
template <class Format>  // NOLINTNEXTLINE(bugprone-std-namespace-modification): it is allowed
class std::numeric_limits<gradkern::detail::half<Format>> : public std::numeric_limits<float> {
  using half = gradkern::detail::half<Format>;
  static constexpr int fraction_bits = Format::fraction_bits;
  static constexpr int infinite = 0x7fff >> fraction_bits << fraction_bits;
  static constexpr double log10_2 = 0.30103;

 public:
  static constexpr bool is_iec559 = false;  // for want of arithmetic
  static constexpr int digits = fraction_bits + 1;
  static constexpr int digits10 = static_cast<int>(fraction_bits * log10_2);
  static constexpr int max_digits10 = static_cast<int>(digits * log10_2) + 2;
  static constexpr int max_exponent = 1 << (14 - fraction_bits);
  static constexpr int min_exponent = 3 - max_exponent;
  static constexpr int max_exponent10 = static_cast<int>(max_exponent * log10_2);
  static constexpr int min_exponent10 = static_cast<int>((min_exponent - 1) * log10_2);

  static constexpr half denorm_min() { return half::from_bits(1); }
  static constexpr half min() { return half::from_bits(1 << fraction_bits); }
  static constexpr half max() { return half::from_bits(infinite - 1); }
  static constexpr half lowest() { return half::from_bits(0x8000 | (infinite - 1)); }
  static constexpr half epsilon() { return half(1.0F / (1 << fraction_bits)); }
  static constexpr half round_error() { return half(0.5F); }
  static constexpr half infinity() { return half::from_bits(infinite); }
  // NOLINTBEGIN(readability-identifier-naming)
  static constexpr half quiet_NaN() { return half::from_bits(infinite | 1 << (fraction_bits - 1)); }
  static constexpr half signaling_NaN() { return half::from_bits(infinite | 1); }
  // NOLINTEND(readability-identifier-naming)
};
