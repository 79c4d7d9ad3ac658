// The CPU's kernels, which kernels_cpu.cpp compiles once for all tests.
#pragma once

#include "gradkern/softmax.hpp"

namespace gk = gradkern;

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are keywords and types
#define GRADKERN_TEST_KERNELS(INSTANTIATE, T)                                               \
  INSTANTIATE void gk::detail::run(                                                         \
      const gk::cpu&, gk::detail::softmax_problem<T, gk::detail::softmax_op::forward>);     \
  INSTANTIATE void gk::detail::run(                                                         \
      const gk::cpu&, gk::detail::softmax_problem<T, gk::detail::softmax_op::log_forward>); \
  INSTANTIATE void gk::detail::run(                                                         \
      const gk::cpu&, gk::detail::softmax_problem<T, gk::detail::softmax_op::backward>);    \
  INSTANTIATE void gk::detail::run(                                                         \
      const gk::cpu&, gk::detail::softmax_problem<T, gk::detail::softmax_op::log_backward>)
// NOLINTEND(bugprone-macro-parentheses)

GRADKERN_TEST_KERNELS(extern template, float);
GRADKERN_TEST_KERNELS(extern template, double);
GRADKERN_TEST_KERNELS(extern template, gk::bfloat16);
GRADKERN_TEST_KERNELS(extern template, gk::float16);
