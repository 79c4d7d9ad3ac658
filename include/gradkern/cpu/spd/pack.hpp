// One f64 number from each of several matrices, with the arithmetic that formulas use.
#pragma once

#include <algorithm>
#include <limits>

#include "gradkern/cpu/simd.hpp"

namespace gradkern::detail::spd {

/// A cache line of lanes by default, on every architecture. Where that is several vectors, each
/// hides the latency of the others' divisions and square roots.
template <class Arch, int Lanes = 8>
struct alignas(64) pack {
  using arch = Arch;
  using batch = xsimd::batch<double, Arch>;
  static constexpr index_t width = batch::size;
  static constexpr int parts = Lanes / width;

  struct mask {
    xsimd::batch_bool<double, Arch> part[parts];

    GRADKERN_INLINE friend mask operator&&(const mask& a, const mask& b) {
      return each<mask>([&](int i) GRADKERN_INLINE { return a.part[i] & b.part[i]; });
    }
    GRADKERN_INLINE friend mask operator||(const mask& a, const mask& b) {
      return each<mask>([&](int i) GRADKERN_INLINE { return a.part[i] | b.part[i]; });
    }
    GRADKERN_INLINE friend mask operator!(const mask& a) {
      return each<mask>([&](int i) GRADKERN_INLINE { return ~a.part[i]; });
    }
    GRADKERN_INLINE friend bool any(const mask& a) {
      auto some = a.part[0];
      unroll<parts>([&](int i) GRADKERN_INLINE { some = some | a.part[i]; });
      return xsimd::any(some);
    }
  };

  template <class Result = pack, class Part>
  GRADKERN_INLINE static Result each(const Part& part_at) {
    if constexpr (parts == 1) {
      return Result{part_at(0)};
    } else if constexpr (parts == 2) {
      return Result{part_at(0), part_at(1)};
    } else {
      return Result{part_at(0), part_at(1), part_at(2), part_at(3)};
    }
  }

  pack() = default;
  template <std::same_as<batch>... Parts>
  GRADKERN_INLINE explicit pack(Parts... all) : part{all...} {}
  GRADKERN_INLINE pack(double value) {
    unroll<parts>([&](int i) GRADKERN_INLINE { part[i] = batch(value); });
  }

  /// Consecutive numbers. If `count` is less, the lanes past it repeat the last.
  GRADKERN_INLINE static pack load(const double* from, index_t count) {
    double padded[Lanes];
    if (count < Lanes) {
      for (index_t lane = 0; lane < Lanes; ++lane) padded[lane] = from[std::min(lane, count - 1)];
      from = padded;
    }
    return each([&](int i) GRADKERN_INLINE { return batch::load_unaligned(from + i * width); });
  }

  /// Stores at most `count` lanes.
  GRADKERN_INLINE void store(double* to, index_t count) const {
    GRADKERN_UNROLL (i, parts) {
      const index_t left = count - i * width;
      if (left >= width) {
        part[i].store_unaligned(to + i * width);
      } else if (left > 0) {
        store_first(to + i * width, part[i], left);
      }
    }
  }

  /// Clamps the argument of exp to a range beyond which the result does not change. xsimd converts
  /// it to an integer, which is undefined for NaN and for huge values. The caller restores a NaN.
  GRADKERN_INLINE static batch clamp_exponent(batch x) {
    const batch limit(1000.0);
    return xsimd::select(x < limit, xsimd::select(x > -limit, x, -limit), limit);
  }

// Each of these applies an expression of `x` and `y` to every part.
#define GRADKERN_UNARY(ATTRIBUTE, NAME, EXPRESSION)            \
  __attribute__((ATTRIBUTE)) friend pack NAME(const pack& a) { \
    return each([&](int i) GRADKERN_INLINE {                   \
      const batch x = a.part[i];                               \
      return EXPRESSION;                                       \
    });                                                        \
  }
#define GRADKERN_BINARY(RESULT, NAME, EXPRESSION)                    \
  GRADKERN_INLINE friend RESULT NAME(const pack& a, const pack& b) { \
    return each<RESULT>([&](int i) GRADKERN_INLINE {                 \
      const batch x = a.part[i];                                     \
      const batch y = b.part[i];                                     \
      return EXPRESSION;                                             \
    });                                                              \
  }
  GRADKERN_UNARY(always_inline, operator-, -x)
  GRADKERN_UNARY(always_inline, abs, xsimd::abs(x))
  GRADKERN_UNARY(always_inline, sqrt, xsimd::sqrt(x))
  /// The power of two at or below a positive normal number.
  GRADKERN_UNARY(always_inline, binade, (x & batch(std::numeric_limits<double>::infinity())))
  GRADKERN_UNARY(noinline, exp, xsimd::select(xsimd::isnan(x), x, xsimd::exp(clamp_exponent(x))))
  GRADKERN_UNARY(noinline, expm1,
                 xsimd::select(xsimd::isnan(x), x, xsimd::expm1(clamp_exponent(x))))
  GRADKERN_UNARY(noinline, log, xsimd::log(x))
  GRADKERN_UNARY(noinline, log1p, xsimd::log1p(x))
  GRADKERN_BINARY(pack, operator+, x + y)
  GRADKERN_BINARY(pack, operator-, x - y)
  GRADKERN_BINARY(pack, operator*, (x * y))
  GRADKERN_BINARY(pack, operator/, x / y)
  GRADKERN_BINARY(pack, max, xsimd::select(x < y, y, x))
  GRADKERN_BINARY(pack, min, xsimd::select(y < x, y, x))
  GRADKERN_BINARY(mask, operator==, x == y)
  GRADKERN_BINARY(mask, operator!=, ~(x == y))
  GRADKERN_BINARY(mask, operator<, x < y)
  GRADKERN_BINARY(mask, operator<=, x <= y)
  GRADKERN_BINARY(mask, operator>, y < x)
  GRADKERN_BINARY(mask, operator>=, y <= x)
#undef GRADKERN_UNARY
#undef GRADKERN_BINARY

  /// For a positive `base`.
  friend pack pow(const pack& base, const pack& exponent) {
    return exp(exponent * log(base));
  }

  /// a b + c
  GRADKERN_INLINE friend pack fma(const pack& a, const pack& b, const pack& c) {
    return each([&](int i) GRADKERN_INLINE { return xsimd::fma(a.part[i], b.part[i], c.part[i]); });
  }
  /// c - a b
  GRADKERN_INLINE friend pack fnma(const pack& a, const pack& b, const pack& c) {
    return each([&](int i)
                    GRADKERN_INLINE { return xsimd::fnma(a.part[i], b.part[i], c.part[i]); });
  }
  GRADKERN_INLINE friend pack select(const mask& m, const pack& yes, const pack& no) {
    return each([&](int i)
                    GRADKERN_INLINE { return xsimd::select(m.part[i], yes.part[i], no.part[i]); });
  }

  GRADKERN_INLINE pack& operator+=(const pack& b) {
    return *this = *this + b;
  }
  GRADKERN_INLINE pack& operator-=(const pack& b) {
    return *this = *this - b;
  }
  GRADKERN_INLINE pack& operator*=(const pack& b) {
    return *this = *this * b;
  }
  GRADKERN_INLINE pack& operator/=(const pack& b) {
    return *this = *this / b;
  }

  // Copy part by part. GCC would copy the whole in pieces of 16 bytes, and a later load of a wider
  // vector would stall on those stores.
  GRADKERN_INLINE pack(const pack& b) {
    *this = b;
  }
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): it holds only numbers
  GRADKERN_INLINE pack& operator=(const pack& b) {
    unroll<parts>([&](int i) GRADKERN_INLINE { part[i].data = b.part[i].data; });
    return *this;
  }
  ~pack() = default;

  batch part[parts];
};

}  // namespace gradkern::detail::spd
