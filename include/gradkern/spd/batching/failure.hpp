// Reports bad matrices: to the caller's status view, or else as one exception after the whole batch
// has been computed. That exception names the first bad matrix, whichever thread met it.
#pragma once

#include <algorithm>
#include <memory>

#include "gradkern/ops/spd/argument.hpp"
#include "gradkern/ops/spd/messages.hpp"
#include "gradkern/spd/batching/arena.hpp"
#include "gradkern/spd/batching/transfer.hpp"

namespace gradkern::detail::spd {

/// What became of one matrix. It converts to true if the matrix was bad.
struct failure {
  spd_status cause = spd_status::ok;
  /// The argument to blame. Null if the fault lies between arguments.
  const char* argument = nullptr;
  index_t index = 0;
  channel_scales scales = channel_scales::unknown;

  GRADKERN_HOST_DEVICE explicit operator bool() const { return cause != spd_status::ok; }

  failure at(index_t place) const { return {cause, argument, place, scales}; }
};

/// Compares the variances on the diagonal of one of the caller's matrices. A channel of variance 0
/// has no scale, and is left out.
inline channel_scales scales_of(const array& matrices, index_t position) {
  constexpr double many_decades = 1e4;
  double least = infinity;
  double largest = 0;
  visit_entry(matrices, position, [&](const auto& x) {
    for (index_t i = 0; i < x.rows; ++i) {
      if (x(i, i) > 0) least = min(least, x(i, i));
      largest = max(largest, x(i, i));
    }
  });
  return largest > many_decades * least ? channel_scales::mixed : channel_scales::alike;
}

/// Describes the failure of an input's matrix at `position`. It reads that matrix, so call it
/// before an output can overwrite it.
inline failure failure_of(spd_status cause, const argument& input, index_t position) {
  const bool readable = cause == spd_status::not_positive_definite && !input.given_values.present;
  return {cause, input.source.name(), 0,
          readable ? scales_of(input.source, position) : channel_scales::unknown};
}

/// Keeps the first failure that each worker meets, so that workers need no lock.
class failure_log {
 public:
  failure_log(arena& memory, int worker_count, const optional_view<spd_status>& status)
      : first_(memory.take<failure>(worker_count)), worker_count_(worker_count), status_(status) {}

  void clear() const { std::uninitialized_fill_n(first_, worker_count_, failure{}); }

  /// Notes the outcome of matrix `outcome.index`, good or bad.
  void note(int worker, const failure& outcome) const {
    if (status_) {
      status_->flat(outcome.index) = outcome.cause;
    } else if (comes_before(outcome, first_[worker])) {
      first_[worker] = outcome;
    }
  }

  void throw_first(const char* operation, const shape& batch) const {
    const failure first = *std::min_element(first_, first_ + worker_count_, comes_before);
    if (!first) return;
    const char* subject = first.argument != nullptr ? first.argument : subject_of(first.cause);
    throw numeric_error(message(operation, ": ", subject, place_in(batch, first.index),
                                cause_and_remedy(first.cause, first.scales)),
                        first.index, first.cause);
  }

 private:
  static bool comes_before(const failure& a, const failure& b) {
    return a && (!b || a.index < b.index);
  }

  failure* first_;
  int worker_count_;
  const optional_view<spd_status>& status_;
};

}  // namespace gradkern::detail::spd
