// Reports bad matrices: to the caller's status view, or else as an exception once all is computed.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>

#include "gradkern/ops/spd/params.hpp"
#include "gradkern/spd/batching/argument.hpp"

namespace gradkern::detail::spd {

/// How the variances of a matrix's channels compare, which decides the remedy for a singular one.
enum class channel_scales : std::int32_t { unknown, alike, mixed };

struct failure {
  spd_status cause = spd_status::ok;
  /// The argument to blame. Null if the fault lies between arguments.
  const char* argument = nullptr;
  index_t index = 0;
  channel_scales scales = channel_scales::unknown;

  GRADKERN_HOST_DEVICE explicit operator bool() const { return cause != spd_status::ok; }

  failure at(index_t place) const { return {cause, argument, place, scales}; }
};

/// Those of one of the caller's matrices. A flat channel has no scale.
inline channel_scales scales_of(const array& matrices, index_t position) {
  constexpr double many_decades = 1e4;
  double least = infinity;
  double largest = 0;
  matrices.visit_entry(position, [&](const auto& x) {
    for (index_t i = 0; i < x.rows; ++i) {
      if (x(i, i) > 0) least = min(least, x(i, i));
      largest = max(largest, x(i, i));
    }
  });
  return largest > many_decades * least ? channel_scales::mixed : channel_scales::alike;
}

/// The outcome of the matrix that an input has at `position`, before any output overwrites it.
inline failure failure_of(spd_status cause, const argument& input, index_t position) {
  const bool readable = cause == spd_status::not_positive_definite && !input.given_values.present;
  return {cause, input.source.name(), 0,
          readable ? scales_of(input.source, position) : channel_scales::unknown};
}

inline const char* remedy_for_singular(channel_scales scales) {
  if (scales == channel_scales::mixed) {
    return " is not positive definite, and its diagonal spans many decades. If it is "
           "rank-deficient, drop any flat channel and apply shrinkage with the target "
           "\"diagonal\". "
           "The default target, or eps, would erase the faint channels";
  }
  if (scales == channel_scales::alike) {
    return " is not positive definite. If it is rank-deficient, apply shrinkage, or pass eps, in "
           "the matrices' own units, to floor its eigenvalues";
  }
  return " is not positive definite. If it is rank-deficient, apply shrinkage, or pass eps, in "
         "the matrices' own units, to floor its eigenvalues. For channels in mixed units, only "
         "shrinkage with the target \"diagonal\" keeps the faint ones";
}

inline const char* cause_and_remedy(spd_status cause,
                                    channel_scales scales = channel_scales::unknown) {
  switch (cause) {
    case spd_status::non_finite:
      return " holds a NaN or an infinity. Mend or remove it. A status view lists every bad matrix";
    case spd_status::not_positive_definite:
      return remedy_for_singular(scales);
    case spd_status::empty_mean:
      return " is in a mean whose weights are all 0. Give one of them a positive value. A status "
             "view lists every bad matrix";
    case spd_status::not_converged:
      return " is in a mean that did not converge. If its matrices are nearly singular, apply "
             "shrinkage or pass a larger eps. Or raise tolerance, or set max_iterations to take "
             "the last iterate";
    case spd_status::tied_eigenvalues:
      return " has tied eigenvalues, and the gradient through their eigenvectors is not "
             "determined. For a function of the matrix, call logm, expm, sqrtm, invsqrtm, powm, "
             "reeig or logeig, whose gradients are right at ties";
    default:
      return " could not be decomposed within the range and precision of f64. Pass a larger eps, or"
             " apply shrinkage";
  }
}

/// What to call a matrix whose failure no argument is blamed for.
inline const char* subject_of(spd_status cause) {
  const bool of_formula =
      cause == spd_status::decomposition_failed || cause == spd_status::not_positive_definite;
  return of_formula ? "the whitened matrix" : "the matrix";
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
