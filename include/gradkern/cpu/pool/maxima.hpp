// A vector of running maxima: the one place that knows the tie and NaN rules.
#pragma once

#include <bit>
#include <limits>

#include "gradkern/core/pool/problem.hpp"
#include "gradkern/cpu/strided.hpp"

namespace gradkern::detail::pooling {

/// Each lane's maximum so far, and its label: how many positions the winner lies past the origin
/// of its window, or `no_index`. Labels are relative so that they fit lanes as narrow as the
/// values. A kernel that never reads them does not pay for them.
template <class T, class Arch>
struct maxima {
  using scalar = accumulator_t<T>;
  using batch = typename simd<T, Arch>::batch;
  using labels = integer_batch<batch>;
  using label_type = typename labels::value_type;

  static constexpr scalar lowest = -std::numeric_limits<scalar>::infinity();

  batch value;
  labels label;

  GRADKERN_INLINE static labels all(index_t label) {
    return labels(static_cast<label_type>(label));
  }

  /// The state before the first tap. -inf never displaces anything, so a window that holds nothing
  /// else keeps `first`, and padding can be given as -inf.
  GRADKERN_INLINE static maxima start(labels first) { return {batch(lowest), first}; }

  /// Candidates must come in row-major order: the first maximum wins, or else the last NaN. The
  /// winners of whole rows or planes may stand for their cells, which makes the rule separable.
  GRADKERN_INLINE void offer(batch candidate, labels its_label) {
    const auto wins = (candidate > value) | xsimd::isnan(candidate);
    value = select(wins, candidate, value);
    label = std::bit_cast<labels>(
        select(wins, std::bit_cast<batch>(its_label), std::bit_cast<batch>(label)));
  }

  /// `gradient` in the lanes whose winner is `tap`, and zero in the others.
  GRADKERN_INLINE batch share_of(index_t tap, batch gradient) const {
    return std::bit_cast<batch>(select(label == all(tap), std::bit_cast<labels>(gradient), all(0)));
  }
};

}  // namespace gradkern::detail::pooling
