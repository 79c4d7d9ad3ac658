// Compiles a problem's kernels once: for `test::gpu`, and for tests that call `gk::cuda`
// themselves.
#pragma once

#define GRADKERN_TEST_PROBLEM(...)                               \
  template void test::run(const test::gpu&, const __VA_ARGS__&); \
  template void gradkern::detail::run(const gradkern::cuda&, const __VA_ARGS__&)
