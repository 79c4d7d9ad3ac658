// Loops that are unrolled for certain, so that arrays of vectors stay in registers.
#pragma once

#include <type_traits>
#include <utility>

// For the lambdas of a micro-kernel: one that is not inlined forces every accumulator to memory.
#define GRADKERN_INLINE __attribute__((always_inline))

// A loop of `i` from 0 to a constant `count` - 1. It compiles several times faster than `unroll`,
// which is for bodies that need their index in a constant expression.
// NOLINTNEXTLINE(bugprone-macro-parentheses, modernize-loop-convert)
#define GRADKERN_UNROLL(i, count) _Pragma("GCC unroll 64") for (int i = 0; i < int{count}; ++i)

namespace gradkern::detail {

template <class Body, int... I>
GRADKERN_INLINE inline void unroll_over(std::integer_sequence<int, I...> /*indices*/,
                                        const Body& body) {
  (body(std::integral_constant<int, I>{}), ...);
}

/// Calls `body(i)` for `i` from 0 to `Count - 1`, each a compile-time constant.
template <int Count, class Body>
GRADKERN_INLINE inline void unroll(const Body& body) {
  unroll_over(std::make_integer_sequence<int, Count>{}, body);
}

}  // namespace gradkern::detail
