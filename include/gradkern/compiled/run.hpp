// The compiled boundary. With `gradkern::compiled`, the public headers include this in place of
// the kernels: a call is still checked and described inline, and then runs in the library.
#pragma once

#include "gradkern/compiled/kernel.hpp"
#include "gradkern/cpu/backend.hpp"
#include "gradkern/reference/backend.hpp"

namespace gradkern::detail {

template <class Problem>
outcome_t<Problem> run(const cpu& on, const Problem& problem) {
  return compiled_kernel<cpu, Problem>::run(on, problem);
}

template <class Problem>
outcome_t<Problem> run(const reference& on, const Problem& problem) {
  return compiled_kernel<reference, Problem>::run(on, problem);
}

// These families' calls find it by their arguments.
// NOLINTBEGIN(misc-unused-using-decls)
namespace norms {
using detail::run;
}
namespace spd {
using detail::run;
}
// NOLINTEND(misc-unused-using-decls)

}  // namespace gradkern::detail
