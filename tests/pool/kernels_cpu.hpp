// The CPU's kernels, which kernels_cpu.cpp compiles once for all tests.
#pragma once

#include "gradkern/pool.hpp"

namespace gk = gradkern;

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are keywords and types
#define GRADKERN_TEST_KERNELS(INSTANTIATE, T)                                           \
  INSTANTIATE void gk::detail::run(const gk::cpu&, const gk::detail::pool_forward<T>&); \
  INSTANTIATE void gk::detail::run(const gk::cpu&,                                      \
                                   const gk::detail::pool_backward_from_input<T>&);     \
  INSTANTIATE void gk::detail::run(const gk::cpu&, const gk::detail::pool_backward_from_indices<T>&)
// NOLINTEND(bugprone-macro-parentheses)

GRADKERN_TEST_KERNELS(extern template, float);
GRADKERN_TEST_KERNELS(extern template, double);
GRADKERN_TEST_KERNELS(extern template, gk::bfloat16);
GRADKERN_TEST_KERNELS(extern template, gk::float16);
