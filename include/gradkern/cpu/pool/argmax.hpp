// A running argmax in each lane of a vector. Only this file knows the rules for ties and NaN.
#pragma once

#include <bit>
#include <limits>

#include "gradkern/cpu/strided.hpp"
#include "gradkern/ops/pool/problem.hpp"

namespace gradkern::detail::pooling {

/// Each lane's maximum so far, and its label: how many positions the winner lies past some origin,
/// or a negative number if there is none. Labels are relative so that they fit lanes as narrow as
/// the values. A kernel that never reads them does not pay for them.
template <class Batch>
struct vector_argmax {
  using batch = Batch;
  using scalar = typename batch::value_type;
  using labels = integer_batch<batch>;
  using label_type = typename labels::value_type;

  static constexpr scalar lowest = -std::numeric_limits<scalar>::infinity();
  static constexpr label_type last_label = std::numeric_limits<label_type>::max() / 2;
  /// The label of no cell. It stays negative when any other label is added to it.
  static constexpr label_type no_label = -last_label - 1;

  batch value;
  labels label;

  /// `label` in every lane.
  GRADKERN_INLINE static labels broadcast(index_t label) {
    return labels(static_cast<label_type>(label));
  }

  /// The result of a window that holds no input cell.
  GRADKERN_INLINE static vector_argmax none() { return {batch(lowest), broadcast(no_label)}; }

  /// Candidates must come in row-major order: the first maximum wins, or else the last NaN. The
  /// winners of whole rows or planes may stand for their cells, which makes the rule separable.
  /// -inf never displaces anything, so it can stand for padding.
  GRADKERN_INLINE void update(const vector_argmax& candidate) {
    const auto old = as_builtin(value);
    const auto next = as_builtin(candidate.value);
    const auto wins = (next > old) | (next != next);  // NOLINT(misc-redundant-expression)
    value = std::bit_cast<batch>(wins ? next : old);
    label = std::bit_cast<labels>(wins ? as_builtin(std::bit_cast<batch>(candidate.label))
                                       : as_builtin(std::bit_cast<batch>(label)));
  }

  /// `gradient` in the lanes whose winner is `tap`, and zero in the others.
  GRADKERN_INLINE batch gradient_at(index_t tap, batch gradient) const {
    return std::bit_cast<batch>(
        select(label == broadcast(tap), std::bit_cast<labels>(gradient), broadcast(0)));
  }

  /// Writes the positions of the first `count` winners, or `no_index`, `step` apart.
  GRADKERN_INLINE void store_indices(index_t* to, index_t step, index_t count,
                                     index_t origin) const {
    label_type found[batch::size];
    label.store_unaligned(found);
    // Without a branch: the sign of a missing label fills the result with ones.
    const auto index = [&](index_t lane) GRADKERN_INLINE {
      return (origin + found[lane]) | (index_t{found[lane]} >> 63);
    };
    static_assert(no_index == ~index_t{0});
    if (step == 1 && count == batch::size) {
      // A fixed count lets the compiler widen the labels in vectors.
      for (index_t lane = 0; lane < index_t{batch::size}; ++lane) to[lane] = index(lane);
    } else {
      for (index_t lane = 0; lane < count; ++lane) to[lane * step] = index(lane);
    }
  }
};

}  // namespace gradkern::detail::pooling
