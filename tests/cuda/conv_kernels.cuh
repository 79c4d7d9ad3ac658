// Convolution on device copies of host tensors. Each dtype is compiled in a file of its own.
#pragma once

#include <random>
#include <vector>

#include "cuda/conv_backend.hpp"
#include "gradkern/cuda/conv.cuh"
#include "support/mirror.hpp"

namespace test {

namespace detail = gradkern::detail;

template <class T>
void add_tensors(mirror& copies, detail::gather_problem<T>& p) {
  copies.add(p.source);
  copies.add(p.weights);
  copies.add(p.target);
  copies.add(p.bias, p.target.sizes[1], p.bias_stride);
}

template <class T>
void add_tensors(mirror& copies, detail::weight_problem<T>& p) {
  copies.add(p.x);
  copies.add(p.dy);
  copies.add(p.dw);
}

template <class T>
void add_tensors(mirror& copies, detail::bias_problem<T>& p) {
  copies.add(p.dy);
  copies.add(p.dbias, p.dy.sizes[1], p.stride);
}

template <class Problem, class Body>
void mirrored(Problem problem, const Body& body) {
  mirror copies;
  add_tensors(copies, problem);
  copies.run([&] { body(problem); });
}

template <class Problem>
void run(const gpu& on, const Problem& problem) {
  mirrored(problem, [&](const Problem& p) { run(gradkern::cuda{.tf32 = on.tf32}, p); });
}

template <class Problem>
void run(const any_tiling& on, const Problem& problem) {
  mirrored(problem, [&](const Problem& p) {
    detail::gpu::with_dense_engine(on.tf32, p, [&]<class Engine>(const Engine& engine) {
      std::vector<typename Engine::tiling> all;
      Engine::tiling::for_each(engine.outline(), [&](const auto& next) { all.push_back(next); });
      engine.run({}, all[std::mt19937(on.seed)() % all.size()]);
    });
  });
}

}  // namespace test

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type
#define GRADKERN_TEST_CONV_KERNELS(T)                                                     \
  template void test::run(const gpu&, const gradkern::detail::gather_problem<T>&);        \
  template void test::run(const gpu&, const gradkern::detail::weight_problem<T>&);        \
  template void test::run(const gpu&, const gradkern::detail::bias_problem<T>&);          \
  template void test::run(const any_tiling&, const gradkern::detail::gather_problem<T>&); \
  template void test::run(const any_tiling&, const gradkern::detail::weight_problem<T>&)
// NOLINTEND(bugprone-macro-parentheses)
