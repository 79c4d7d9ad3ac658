#include "gradkern/core/half.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>

#include "gradkern/cpu/simd.hpp"
#include "support/catch.hpp"

using gradkern::bfloat16;
using gradkern::float16;

static_assert(sizeof(bfloat16) == 2 && std::is_trivial_v<bfloat16>);
static_assert(sizeof(float16) == 2 && std::is_trivial_v<float16>);
static_assert(!std::is_convertible_v<float, float16> && !std::is_convertible_v<float16, float>);
static_assert(bfloat16(1).bits() == 0x3f80 && float16(-2.0).bits() == 0xc000);
static_assert(static_cast<float>(std::numeric_limits<float16>::max()) == 65504);
static_assert(static_cast<float>(std::numeric_limits<float16>::min()) == 0x1p-14F);
static_assert(static_cast<float>(std::numeric_limits<bfloat16>::epsilon()) == 0x1p-7F);

namespace {

template <class T>
using io = gradkern::detail::simd<T, gradkern::detail::native_arch>;

template <class T>
constexpr int infinite = std::numeric_limits<T>::infinity().bits();

/// The value of a positive bit pattern, by the definition. Infinity counts as the next power of 2.
template <class T>
double value_of(int bits) {
  constexpr int unit = std::is_same_v<T, bfloat16> ? 128 : 1024;
  constexpr int bias = std::is_same_v<T, bfloat16> ? 127 : 15;
  const int exponent = bits / unit;
  const double fraction = static_cast<double>(bits % unit) / unit;
  return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
}

template <class T>
T from_bits(int bits) {
  return T::from_bits(static_cast<std::uint16_t>(bits));
}

bool same(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

/// Whether the scalar conversions and a vector load all give `expected`.
template <class T>
bool widens_to(T stored, double expected) {
  std::array<T, io<T>::lanes> lanes{};
  const std::size_t lane = stored.bits() % lanes.size();
  lanes[lane] = stored;
  return same(static_cast<float>(stored), expected) &&
         same(static_cast<double>(stored), expected) &&
         same(io<T>::load(lanes.data()).get(lane), expected);
}

/// Whether `value` rounds to the pattern `bits` and `-value` to its negative, in a vector store
/// too.
template <class T, class Real>
bool rounds_to(Real value, int bits) {
  for (const Real given : {value, -value}) {
    std::array<T, io<T>::lanes> lanes;
    lanes.fill(static_cast<T>(given));
    const auto expected = static_cast<double>(from_bits<T>(bits | (std::signbit(given) << 15)));
    const auto is_right = [&](T got) { return same(static_cast<double>(got), expected); };
    if (!is_right(lanes[0])) return false;
    if constexpr (std::is_same_v<Real, float>) {
      lanes.fill(T{3});
      io<T>::store(lanes.data(), given);
      if (!std::all_of(lanes.begin(), lanes.end(), is_right)) return false;
    }
  }
  return true;
}

/// Tries the value of a pattern, the tie with the next one, and the tie's two neighbours.
template <class T, class Real>
bool rounds_around(int bits) {
  const auto tie = static_cast<Real>((value_of<T>(bits) + value_of<T>(bits + 1)) / 2);
  return rounds_to<T>(static_cast<Real>(value_of<T>(bits)), bits) &&
         rounds_to<T>(std::nextafter(tie, Real{0}), bits) && rounds_to<T>(tie, bits + bits % 2) &&
         rounds_to<T>(std::nextafter(tie, 2 * tie), bits + 1);
}

}  // namespace

TEMPLATE_TEST_CASE("every 16-bit pattern widens exactly", "", bfloat16, float16) {
  for (int bits = 0; bits < 0x8000; ++bits) {
    const double special = bits == infinite<TestType> ? HUGE_VAL : std::nan("");
    const double value = bits < infinite<TestType> ? value_of<TestType>(bits) : special;
    if (widens_to(from_bits<TestType>(bits), value) &&
        widens_to(from_bits<TestType>(bits | 0x8000), -value)) {
      continue;
    }
    FAIL("pattern " << bits);
  }
}

TEMPLATE_TEST_CASE("narrowing rounds once, to nearest even, between every two neighbours", "",
                   bfloat16, float16) {
  for (int bits = 0; bits < infinite<TestType>; ++bits) {
    if (rounds_around<TestType, float>(bits) && rounds_around<TestType, double>(bits)) continue;
    FAIL("pattern " << bits);
  }
}

TEMPLATE_TEST_CASE("narrowing overflows, underflows and keeps NaN", "", bfloat16, float16) {
  using f32 = std::numeric_limits<float>;
  CHECK(rounds_to<TestType>(f32::max(), infinite<TestType>));
  CHECK(rounds_to<TestType>(f32::infinity(), infinite<TestType>));
  CHECK(rounds_to<TestType>(1e300, infinite<TestType>));
  CHECK(rounds_to<TestType>(f32::denorm_min(), 0));
  CHECK(rounds_to<TestType>(1e-300, 0));
  const int nan = std::numeric_limits<TestType>::quiet_NaN().bits();
  CHECK(rounds_to<TestType>(std::nan(""), nan));
  for (const std::uint32_t bits : {0x7f800001U, 0x7f808000U, 0x7fc00000U, 0x7fffffffU}) {
    CHECK(rounds_to<TestType>(std::bit_cast<float>(bits), nan));
  }
}
