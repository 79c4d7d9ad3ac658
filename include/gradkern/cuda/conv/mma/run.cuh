// Convolution on the tensor cores, which takes any problem.
#pragma once

#include <type_traits>

#include "gradkern/cuda/conv/mma/data.cuh"
#include "gradkern/cuda/conv/mma/weight.cuh"

namespace gradkern::detail::gpu::mma {

/// Calls `use(math)` with the arithmetic for `T`.
template <class T, class Use>
void with_math(bool tf32, const Use& use) {
  if constexpr (std::is_same_v<T, float>) {
    tf32 ? use(tf32_math{}) : use(split_math{});
  } else {
    use(native_math<T>{});
  }
}

/// Calls `use(engine)`, unless there is nothing to write.
template <class T, class Use>
void with_pass(bool tf32, const conv_data_problem<T>& p, const Use& use) {
  if (p.target.size() == 0) return;
  with_math<T>(tf32, [&](auto math) { use(data_pass<decltype(math)>(p)); });
}

template <class T, class Use>
void with_pass(bool tf32, const conv_weight_problem<T>& p, const Use& use) {
  if (p.dw.size() == 0) return;
  with_math<T>(tf32, [&](auto math) { use(weight_pass<decltype(math)>(p)); });
}

template <class Problem>
void run_dense(const cuda& on, const Problem& p) {
  with_pass(on.tf32, p, [&]<class Engine>(const Engine& engine) {
    engine.run(on, best_tiling<typename Engine::tiling_type>(engine.outline()));
  });
}

}  // namespace gradkern::detail::gpu::mma
