// Instantiates the kernels of one part. The build compiles this folder once for each module, and
// names that module's back end in GRADKERN_MODULE_BACKEND.
#pragma once

#include "gradkern/compiled/kernel.hpp"
#include "parts.hpp"

namespace gradkern::detail::library {

using module_backend = GRADKERN_MODULE_BACKEND;

template <class On, class Problem>
outcome_t<Problem> kernel(const On& on, const Problem& problem) {
  return run(on, problem);
}

template <class On, class Part>
any_kernel* append_kernels(any_kernel* table) {
  for_each_problem(std::type_identity<Part>{}, [&]<class Problem>(std::type_identity<Problem>) {
    *table++ = reinterpret_cast<any_kernel>(&kernel<On, Problem>);
  });
  return table;
}

}  // namespace gradkern::detail::library
