// The types and the one threaded loop that the demo's files share.
#pragma once

#include <array>
#include <random>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "gradkern/core/tensor.hpp"

namespace gk = gradkern;

namespace unet {

using gk::index_t;
using tensor = gk::tensor<float>;
using view = gk::view<float>;
using generator = std::mt19937_64;

/// One number for each of depth, height and width.
using triple = std::array<index_t, 3>;

inline triple extent_of(const view& v) {
  return {v.size(-3), v.size(-2), v.size(-1)};
}

/// The part of `v` that begins at `corner` of its last three axes.
inline view box_of(view v, const triple& corner, const triple& extent) {
  for (std::size_t i = 0; i < 3; ++i) {
    v = v.slice(static_cast<int>(i) - 3, corner[i], corner[i] + extent[i]);
  }
  return v;
}

/// Sets the threads of `gk::cpu{}` and of `for_each_index`, unless 0. Returns their number.
inline int use_threads([[maybe_unused]] int threads) {
#ifdef _OPENMP
  if (threads > 0) omp_set_num_threads(threads);
  return omp_get_max_threads();
#else
  return 1;
#endif
}

/// Calls `body(i)` for each `i` below `count`, on SIMD lanes and, where it pays, on all threads.
template <class Body>
void for_each_index(index_t count, Body body) {
#ifdef _OPENMP
#pragma omp parallel for simd firstprivate(body) if (parallel : count > 4096)
#endif
  for (index_t i = 0; i < count; ++i) body(i);
}

}  // namespace unet
