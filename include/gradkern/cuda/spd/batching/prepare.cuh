// An argument's way into a formula and its gradient's way out, as spd/arguments/prepare.hpp has
// them. They are out of line, so that a kernel holds one copy for all its arguments.
#pragma once

#include "gradkern/cuda/spd/batching/transfer.cuh"
#include "gradkern/cuda/spd/linalg/evaluator.cuh"
#include "gradkern/spd/arguments/prepare.hpp"

namespace gradkern::detail::spd::device {

/// Prepares one entry of `arg` into `record`, and returns its status.
GRADKERN_OUT_OF_LINE spd_status prepare_record(group_evaluator e, const batch_argument& arg,
                                               index_t entry, real* record) {
  spd::prepare(e, arg, entry, {arg, record});
  return e.take_cause();
}

__device__ __forceinline__ void prepare(group_evaluator& e, const batch_argument& arg,
                                        index_t entry, const prepared<real>& x) {
  const spd_status cause = prepare_record(e, arg, entry, x.full.data);
  e.require(cause == spd_status::ok, cause);
}

/// Stores the gradient of the caller's matrix, given that of its record.
GRADKERN_OUT_OF_LINE void store_gradient(group_evaluator e, const batch_argument& arg, real* record,
                                         const group_matrix gradient, const batch_array& to,
                                         index_t entry) {
  store(to, entry, pull_back(e, arg, {arg, record}, gradient));
}

}  // namespace gradkern::detail::spd::device
