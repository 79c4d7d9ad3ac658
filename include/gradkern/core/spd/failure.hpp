// Reports bad matrices: to the caller's status view, or else as an exception once all is computed.
#pragma once

#include <algorithm>
#include <memory>
#include <string>

#include "gradkern/core/spd/matrix.hpp"
#include "gradkern/core/spd/params.hpp"

namespace gradkern::detail::spd {

struct failure {
  spd_status cause = spd_status::ok;
  /// The argument to blame. Null if the fault lies between arguments.
  const char* argument = nullptr;
  index_t index = 0;

  GRADKERN_HOST_DEVICE explicit operator bool() const { return cause != spd_status::ok; }
};

inline const char* cause_and_remedy(spd_status cause) {
  if (cause == spd_status::non_finite) {
    return " holds a NaN or an infinity. Mend or remove it. A status view lists every bad matrix";
  }
  if (cause == spd_status::not_positive_definite) {
    return " is not positive definite. If it is rank-deficient, apply shrinkage, or pass eps, in "
           "the matrices' own units, to floor its eigenvalues";
  }
  return " could not be decomposed within the range and precision of f64. Pass a larger eps, or"
         " apply shrinkage";
}

/// " at index [1, 2]"
inline std::string place_in(const shape& batch, index_t index) {
  if (batch.rank() == 0) return "";
  shape place = batch;
  for (int axis = batch.rank() - 1; axis >= 0; --axis) {
    place[axis] = index % batch[axis];
    index /= batch[axis];
  }
  return message(" at index ", place);
}

class failure_log {
 public:
  failure_log(arena& memory, int workers, const optional_view<spd_status>& status)
      : first_(memory.take<failure>(workers)), workers_(workers), status_(status) {}

  void clear() const { std::uninitialized_fill_n(first_, workers_, failure{}); }

  /// Notes the outcome of matrix `outcome.index`, good or bad.
  void note(int worker, const failure& outcome) const {
    if (status_) {
      status_->flat(outcome.index) = outcome.cause;
    } else if (comes_before(outcome, first_[worker])) {
      first_[worker] = outcome;
    }
  }

  void throw_first(const char* operation, const shape& batch) const {
    const failure first = *std::min_element(first_, first_ + workers_, comes_before);
    if (!first) return;
    throw numeric_error(
        message(operation, ": ", first.argument != nullptr ? first.argument : "the whitened matrix",
                place_in(batch, first.index), cause_and_remedy(first.cause)),
        first.index, first.cause);
  }

 private:
  static bool comes_before(const failure& a, const failure& b) {
    return a && (!b || a.index < b.index);
  }

  failure* first_;
  int workers_;
  const optional_view<spd_status>& status_;
};

}  // namespace gradkern::detail::spd
