// A running argmax in each lane of a vector. Only this file knows the rules for ties and NaN.
#pragma once

#include <bit>
#include <cstring>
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

  /// The same at half the cost, if no value is NaN.
  GRADKERN_INLINE void update_without_nan(const vector_argmax& candidate) {
    const auto wins = as_builtin(candidate.value) > as_builtin(value);
    label = std::bit_cast<labels>(wins ? as_builtin(candidate.label) : as_builtin(label));
    value = first_maximum(value, candidate.value);
  }

  /// Adds `gradient` to the lanes of `sum` whose winner is `tap`, and gives those lanes the label
  /// `done`.
  GRADKERN_INLINE batch add_gradient(index_t tap, batch gradient, batch sum, labels done) {
    const auto wins = as_builtin(label) == static_cast<label_type>(tap);
    label = std::bit_cast<labels>(wins ? as_builtin(done) : as_builtin(label));
    return std::bit_cast<batch>(wins ? as_builtin(sum + gradient) : as_builtin(sum));
  }

  /// `gradient` in the lanes whose winner is `tap`, and zero in the others.
  GRADKERN_INLINE batch gradient_at(index_t tap, batch gradient) const {
    return std::bit_cast<batch>(
        as_builtin(label) == static_cast<label_type>(tap) ? as_builtin(gradient) : scalar{0});
  }

  /// Takes the labels of the first `count` lanes from their positions, and zeros the others. A
  /// position that no label can hold gets a negative one.
  GRADKERN_INLINE void load_indices(const index_t* from, index_t count, index_t origin) {
    index_t filled[batch::size];
    if (count < index_t{batch::size}) {
      for (index_t lane = 0; lane < index_t{batch::size}; ++lane)
        filled[lane] = lane < count ? from[lane] : origin;
      from = filled;
    }
    // NOLINTNEXTLINE(bugprone-sizeof-expression): in f64 the two types are one
    constexpr std::size_t parts = sizeof(index_t) / sizeof(label_type);
    labels words[parts];
    GRADKERN_UNROLL (i, parts)
      std::memcpy(&words[i].data, from + i * index_t{batch::size / 2}, sizeof(labels));
    auto low = as_builtin(words[0]);
    auto beyond = low < 0;
    if constexpr (parts == 2) {
      static_assert(std::endian::native == std::endian::little);
      const auto half = [&](auto part) GRADKERN_INLINE {
        return as_builtin(std::bit_cast<labels>(
            deinterleave<part>(std::bit_cast<batch>(words[0]), std::bit_cast<batch>(words[1]))));
      };
      low = half(std::integral_constant<int, 0>{});
      beyond = (low < 0) | (half(std::integral_constant<int, 1>{}) != 0);
    }
    label = std::bit_cast<labels>((beyond ? -1 : low) - static_cast<label_type>(origin));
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
    } else if (step == 1) {
      index_t all[batch::size];
      for (index_t lane = 0; lane < index_t{batch::size}; ++lane) all[lane] = index(lane);
      copy_first<batch::size>(to, all, count);
    } else {
      for (index_t lane = 0; lane < count; ++lane) to[lane * step] = index(lane);
    }
  }
};

}  // namespace gradkern::detail::pooling
