// Loads and stores of vectors that may be partial, or whose elements are not side by side in
// memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "gradkern/cpu/simd.hpp"

namespace gradkern::detail {

/// Signed integers with the lanes of a batch of reals.
template <class Batch>
using integer_batch =
    xsimd::batch<std::conditional_t<sizeof(typename Batch::value_type) == 4, std::int32_t, index_t>,
                 typename Batch::arch_type>;

/// True in the first `count` lanes.
template <class Batch>
GRADKERN_INLINE inline auto first_lanes(index_t count) {
  using scalar = typename Batch::value_type;
  static constexpr auto numbers = [] {
    std::array<scalar, Batch::size> lanes{};
    for (std::size_t i = 0; i < lanes.size(); ++i) lanes[i] = static_cast<scalar>(i);
    return lanes;
  }();
  return Batch::load_unaligned(numbers.data()) < Batch(static_cast<scalar>(count));
}

/// `value` in the first `count` lanes, and `fill` in the others.
template <class Batch>
GRADKERN_INLINE inline Batch keep_first(Batch value, index_t count, Batch fill) {
  return select(first_lanes<Batch>(count), value, fill);
}

/// What is known at compile time of how many lanes a strip fills.
enum class strip_fill { unknown, whole, partial };

/// A `strip` whose step is known to be 1. A `strip` with a constant step ends as the same code, but
/// the compiler first copies its gathers into every level of an inlined loop, which can take most
/// of a kernel's compile time.
template <class T, class Arch, strip_fill Fill = strip_fill::unknown>
class contiguous_strip {
  using ops = simd<T, Arch>;
  using batch = typename ops::batch;
  static constexpr bool known = Fill != strip_fill::unknown;

 public:
  explicit contiguous_strip(index_t count) : count_(count), whole_(count == ops::lanes) {}

  GRADKERN_INLINE batch load(const T* from) const {
    if (known ? Fill == strip_fill::whole : whole_) [[likely]]
      return ops::load(from);
    return ops::load(from, count_);
  }

  GRADKERN_INLINE void store(T* to, batch value) const {
    if (known ? Fill == strip_fill::whole : whole_) [[likely]]
      return ops::store(to, value);
    ops::store(to, value, count_);
  }

 private:
  index_t count_;
  bool whole_;
};

/// Moves `count` elements, `step` apart, to and from the first lanes of a vector. The other lanes
/// load as zero.
template <class T, class Arch>
class strip {
  using ops = simd<T, Arch>;
  using batch = typename ops::batch;

 public:
  strip(index_t step, index_t count)
      : step_(step), count_(count), whole_(step == 1 && count == ops::lanes) {}

  GRADKERN_INLINE batch load(const T* from) const {
    if (whole_) [[likely]]
      return ops::load(from);
    if (step_ == 1) return ops::load(from, count_);
    if (count_ == ops::lanes) {
      return build<batch>([&](int i) GRADKERN_INLINE { return widen(from[i * step_]); });
    }
    return build<batch>([&](int i)
                            GRADKERN_INLINE { return i < count_ ? widen(from[i * step_]) : 0; });
  }

  GRADKERN_INLINE void store(T* to, batch value) const {
    if (whole_) [[likely]]
      return ops::store(to, value);
    if (step_ == 1) return ops::store(to, value, count_);
    T lanes[ops::lanes];
    ops::store(lanes, value);
    unroll<ops::lanes>([&](auto i) GRADKERN_INLINE {
      if (i < count_) to[i * step_] = lanes[i];
    });
  }

 private:
  index_t step_;
  index_t count_;
  bool whole_;
};

/// Calls `body(strip)`, compiled apart for a whole contiguous vector, so that a loop inside tests
/// nothing in the usual case.
template <class T, class Arch, class Body>
GRADKERN_INLINE inline void with_strip(index_t step, index_t count, const Body& body) {
  constexpr index_t lanes = simd<T, Arch>::lanes;
  if (step == 1 && count == lanes) return body(strip<T, Arch>(1, lanes));
  body(strip<T, Arch>(step, count));
}

}  // namespace gradkern::detail
