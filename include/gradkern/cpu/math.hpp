// The arithmetic with which the CPU evaluates the formulas in ops/, a vector at a time.
//
// The exponential is our own, because an argument that is never positive needs neither the range
// nor the branches of a general one. It is Cody and Waite's range reduction, then a Taylor
// polynomial.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <limits>
#include <numbers>

#include "gradkern/cpu/strided.hpp"

// g++ 12 warns about a deliberately undefined vector inside its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

namespace gradkern::detail {

/// exp(r) / 2^Shift for |r| up to ln(2) / 2, by as much of its series as brings the error to about
/// one ulp.
template <int Shift, class Batch>
GRADKERN_INLINE inline Batch exp_series(Batch r) {
  using scalar = typename Batch::value_type;
  constexpr int degree = sizeof(scalar) == 4 ? 6 : 12;
  static constexpr auto terms = [] {
    std::array<scalar, degree + 1> inverse{};
    auto divisor = static_cast<double>(index_t{1} << Shift);
    for (std::size_t i = 0; i < inverse.size(); divisor *= static_cast<double>(++i)) {
      inverse[i] = static_cast<scalar>(1 / divisor);
    }
    return inverse;
  }();
  Batch sum(terms[degree]);
  unroll<degree>([&](auto i) GRADKERN_INLINE { sum = fma(sum, r, Batch(terms[degree - 1 - i])); });
  return sum;
}

/// exp(x) for x up to 0. It keeps NaN, and gives exactly 1 at 0. Without `Subnormals` it gives 0 in
/// their place, since a processor takes longer over each.
template <bool Subnormals, class Batch>
GRADKERN_INLINE inline Batch exp_of_negative(Batch x) {
  using scalar = typename Batch::value_type;
  using limits = std::numeric_limits<scalar>;
  constexpr int fraction_bits = limits::digits - 1;
  // With x = n ln(2) + r, the result is (exp(r) / 2^shift) * 2^(n + shift). The shift keeps both
  // factors normal where their product is not, and being folded into constants it costs nothing.
  constexpr int shift = Subnormals ? limits::digits : 0;
  // Adding this rounds to an integer, and leaves n + shift in the low bits as a biased exponent.
  constexpr auto rounder =
      static_cast<scalar>((index_t{3} << (fraction_bits - 1)) + limits::max_exponent - 1 + shift);
  // ln(2) in two parts. The first has so few bits that its product with n is exact.
  constexpr double ln2_high = 355.0 / 512;
  constexpr double ln2_low = -2.1219444005469058e-4;
  constexpr scalar underflow = (limits::min_exponent - 1 - shift) * std::numbers::ln2_v<scalar>;

  const Batch rounded = fma(x, Batch(std::numbers::log2e_v<scalar>), Batch(rounder));
  const Batch n = rounded - rounder;
  const Batch rough = fma(n, Batch(static_cast<scalar>(-ln2_high)), x);
  const Batch r = fma(n, Batch(static_cast<scalar>(-ln2_low)), rough);
  const auto power =
      std::bit_cast<Batch>(std::bit_cast<integer_batch<Batch>>(rounded) << fraction_bits);
  return select(x < Batch(underflow), Batch(scalar{0}), exp_series<shift>(r) * power);
}

/// exp(x) for any x. No log-probability is positive, so that case may be slow.
template <class Batch>
GRADKERN_INLINE inline Batch exp_of_any(Batch x) {
  using scalar = typename Batch::value_type;
  const auto positive = x > Batch(scalar{0});
  if (!any(positive)) [[likely]]
    return exp_of_negative<true>(x);
  const Batch small = exp_of_negative<true>(select(positive, -x, x));
  return select(positive, scalar{1} / small, small);
}

/// A product that is still to be taken. A sum fuses it for certain, where a compiler might do so in
/// only some copies of a loop, and make a row's bits depend on which copy met it.
template <class Batch>
struct deferred_product {
  Batch a, b;
  GRADKERN_INLINE operator Batch() const { return a * b; }
};

/// The `Math` of the formulas.
template <class Batch>
struct vector_math {
  using scalar = typename Batch::value_type;
  using number = Batch;
  using mask = typename Batch::batch_bool_type;

  GRADKERN_INLINE static Batch select(mask which, Batch yes, Batch no) {
    return xsimd::select(which, yes, no);
  }
  GRADKERN_INLINE static Batch max(Batch a, Batch b) { return xsimd::max(a, b); }
  GRADKERN_INLINE static Batch abs(Batch x) { return xsimd::abs(x); }
  GRADKERN_INLINE static Batch reciprocal(Batch x) { return scalar{1} / x; }
  GRADKERN_INLINE static Batch fma(Batch a, Batch b, Batch c) { return xsimd::fma(a, b, c); }
  GRADKERN_INLINE static deferred_product<Batch> product(Batch a, Batch b) { return {a, b}; }
  GRADKERN_INLINE static Batch minus_product(Batch from, Batch a, Batch b) {
    return fnma(a, b, from);
  }
  [[gnu::flatten]] static Batch log(Batch x) { return xsimd::log(x); }
  GRADKERN_INLINE static Batch exp(Batch x) { return exp_of_any(x); }
  template <bool Subnormals>
  GRADKERN_INLINE static Batch exp_of_negative(Batch x) {
    return detail::exp_of_negative<Subnormals>(x);
  }
};

}  // namespace gradkern::detail

#pragma GCC diagnostic pop
