// How the loader and a module agree on where each kernel is.
//
// A back end's problems come in parts, each compiled by one file of kernels/. A module fills a
// table with the kernels of one part after another, so a problem's place in the flattened list is
// its kernel's place in the table.
#pragma once

#include <cstddef>
#include <type_traits>

#include "gradkern/cpu/backend.hpp"
#include "gradkern/ops/list.hpp"
#include "gradkern/reference/backend.hpp"

#ifdef GRADKERN_LIBRARY_HAS_CUDA
#include "gradkern/cuda/backend.cuh"
#endif

namespace gradkern::detail::library {

/// Convolution has plans and trials on the back ends that choose among kernels.
template <class On, class T>
struct conv_part_of {
  using type = conv_problems<T>;
};

template <class T>
struct conv_part_of<cpu, T> {
  using type = planned_conv_problems<cpu, engine_trial, T>;
};

/// A back end that has no workspace takes its temporaries from the heap.
template <class On>
struct fused_part_of {
  using type = in_every_dtype<fused_problems>;
};

template <>
struct fused_part_of<cpu> {
  using type =
      list<scratch_problem, in_every_dtype<fused_problems>, in_every_dtype<fused_engine_trials>>;
};

#ifdef GRADKERN_LIBRARY_HAS_CUDA
/// The GPU's fused passes run the plain ones' kernels, so one unit compiles both.
template <class T>
struct conv_part_of<cuda, T> {
  using type =
      list<planned_conv_problems<cuda, tiling_trial, T>, fused_problems<T>, wgmma_trials<T>>;
};

template <>
struct fused_part_of<cuda> {
  using type = list<scratch_problem>;
};
#endif

template <class On, class T>
using conv_part = typename conv_part_of<On, T>::type;
template <class On>
using fused_part = typename fused_part_of<On>::type;
using norm_part = in_every_dtype<norm_problems>;
using pool_part = in_every_dtype<pool_problems>;
using resample_part = in_every_dtype<resample_problem>;
using softmax_part = in_every_dtype<softmax_problems>;

template <class On>
using parts =
    list<conv_part<On, float>, conv_part<On, double>, conv_part<On, bfloat16>,
         conv_part<On, float16>, fused_part<On>, norm_part, pool_part, resample_part, softmax_part,
         spd::spectral_problems, spd::geometry_problems, spd::statistics_problems>;

/// Calls `visit(std::type_identity<Problem>{})` for each problem of a nested list, in order.
template <class Problem, class Visit>
constexpr void for_each_problem(std::type_identity<Problem> problem, const Visit& visit) {
  visit(problem);
}

template <class... Members, class Visit>
constexpr void for_each_problem(std::type_identity<list<Members...>> /*all*/, const Visit& visit) {
  (for_each_problem(std::type_identity<Members>{}, visit), ...);
}

/// A kernel with its type erased. It is cast back before it is called.
using any_kernel = void (*)();

/// Writes the kernels of a part from `table` on, and returns their end. It is in kernels/part.hpp.
template <class On, class Part>
any_kernel* append_kernels(any_kernel* table);

}  // namespace gradkern::detail::library
