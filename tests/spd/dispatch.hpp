// Turns a `backend` that was chosen at run time into one of the library's.
#pragma once

#include "gradkern/spd.hpp"
#include "spd/operations.hpp"

#ifdef GRADKERN_TEST_CUDA
#include "cuda/spd_mirror.hpp"
#endif

namespace test::spd {

template <class Call>
auto dispatch(backend on, const Call& call) {
  if (on.threads == 0) return call(gk::reference{});
#ifdef GRADKERN_TEST_CUDA
  return call(gpu{});
#else
  return call(gk::cpu{on.threads, on.workspace, on.executor != nullptr ? *on.executor : nullptr});
#endif
}

}  // namespace test::spd
