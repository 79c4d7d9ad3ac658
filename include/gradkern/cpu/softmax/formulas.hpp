// The arithmetic of softmax, written once for every way in which rows can lie on the lanes.
//
// A formula first summarises a row, then writes it. A row too long for the cache is summarised in
// chunks, and the summaries merged. It reaches the elements through a walk: see walks.hpp.
#pragma once

#include "gradkern/cpu/softmax/math.hpp"
#include "gradkern/cpu/softmax/reduce.hpp"
#include "gradkern/ops/softmax/problem.hpp"

namespace gradkern::detail::rowwise {

/// For each lane, a maximum and a sum over its row.
template <class Batch>
struct summary {
  Batch peak;
  Batch sum;
};

/// The summary is max(x) and sum(exp(scale * (x - max(x)))).
template <class Batch, bool Log>
struct forward_formula {
  using scalar = typename Batch::value_type;
  static constexpr int inputs = 1;
  /// Whether `write` can use values that `summarise` gave the walk to keep.
  static constexpr bool keeps = !Log;

  scalar scale;
  bool zero_masked_rows;

  template <class Walk>
  GRADKERN_INLINE summary<Batch> summarise(const Walk& row) const {
    const Batch peak =
        row.reduce(max_of<Batch>{}, [](Batch x, Batch) GRADKERN_INLINE { return x; });
    const Batch shift = shift_for(peak);
    return {peak, row.template reduce<keeps>(sum_of<Batch>{}, [&](Batch x, Batch) GRADKERN_INLINE {
              return weight(x, shift);
            })};
  }

  summary<Batch> merge(const summary<Batch>* parts, index_t count) const {
    const auto peak =
        reduce_vectors<Batch>(count, max_of<Batch>{}, [&](index_t i) { return parts[i].peak; });
    return {peak, reduce_vectors<Batch>(count, sum_of<Batch>{}, [&](index_t i) {
              return parts[i].sum * weight(parts[i].peak, shift_for(peak));
            })};
  }

  template <class Walk>
  GRADKERN_INLINE void write(const Walk& row, const summary<Batch>& total) const {
    const Batch shift = shift_for(total.peak);
    // Only a masked row sums to 0. Dividing it by 1 leaves its zeros.
    const Batch masked_sum(zero_masked_rows ? 1 : std::numeric_limits<scalar>::quiet_NaN());
    const Batch sum = select(total.sum == Batch(scalar{0}), masked_sum, total.sum);
    if constexpr (Log) {
      const Batch log_sum = logarithm(sum);
      row.map([&](Batch x, Batch) GRADKERN_INLINE { return (x - shift) * scale - log_sum; });
    } else {
      const Batch inverse = scalar{1} / sum;
      if (row.has_kept()) {
        row.map_kept([&](Batch kept) GRADKERN_INLINE { return kept * inverse; });
      } else {
        row.map([&](Batch x, Batch) GRADKERN_INLINE { return weight(x, shift) * inverse; });
      }
    }
  }

 private:
  /// Subtracting a peak of -inf would make NaN of a masked chunk, and hide a real NaN in it.
  GRADKERN_INLINE static Batch shift_for(Batch peak) {
    return select(peak == Batch(max_of<Batch>::identity), Batch(scalar{0}), peak);
  }

  GRADKERN_INLINE Batch weight(Batch x, Batch shift) const {
    // Log-softmax only adds these, to a sum of at least 1.
    return exp_of_negative<!Log>((x - shift) * scale);
  }
};

/// The summary's sum is of dy * y, or of dy. Its peak is 0 for a row that is to be zeroed.
template <class Batch, bool Log>
struct backward_formula {
  using scalar = typename Batch::value_type;
  static constexpr int inputs = 2;
  static constexpr bool keeps = false;

  scalar scale;
  bool zero_masked_rows;

  /// What one element adds to the sum.
  GRADKERN_INLINE static auto term(Batch dy, Batch y) {
    if constexpr (Log) {
      return dy;
    } else {
      return product<Batch>{dy, y};
    }
  }

  template <class Walk>
  GRADKERN_INLINE static Batch sum_over(const Walk& row) {
    return row.reduce(sum_of<Batch>{},
                      [](Batch dy, Batch y) GRADKERN_INLINE { return term(dy, y); });
  }

  /// dx in a row that is not to be zeroed.
  GRADKERN_INLINE Batch gradient(Batch dy, Batch y, Batch sum) const {
    if constexpr (Log) {
      return fnma(exponential(y), sum, dy) * scale;
    } else {
      return y * (dy - sum) * scale;
    }
  }

  template <class Walk>
  GRADKERN_INLINE summary<Batch> summarise(const Walk& row) const {
    const Batch sum = sum_over(row);
    if (!zero_masked_rows) return {Batch(scalar{1}), sum};
    return {row.reduce(max_of<Batch>{}, [](Batch, Batch y) GRADKERN_INLINE { return is_live(y); }),
            sum};
  }

  summary<Batch> merge(const summary<Batch>* parts, index_t count) const {
    return {reduce_vectors<Batch>(count, max_of<Batch>{}, [&](index_t i) { return parts[i].peak; }),
            reduce_vectors<Batch>(count, sum_of<Batch>{}, [&](index_t i) { return parts[i].sum; })};
  }

  template <class Walk>
  GRADKERN_INLINE void write(const Walk& row, const summary<Batch>& total) const {
    const Batch zero(scalar{0});
    const auto masked = total.peak == zero;
    row.map([&](Batch dy, Batch y)
                GRADKERN_INLINE { return select(masked, zero, gradient(dy, y, total.sum)); });
  }

 private:
  /// 0 where y is what a masked x gives, and 1 elsewhere.
  GRADKERN_INLINE static Batch is_live(Batch y) {
    const Batch masked(Log ? max_of<Batch>::identity : 0);
    return select(y == masked, Batch(scalar{0}), Batch(scalar{1}));
  }
};

/// Whole rows go through both stages at once. Chunks go through each in turn.
enum class stage { both, summarise, write };

/// `total` is the result of `stage::summarise`, and the input of `stage::write`.
template <class Formula, class Walk, class Summary>
GRADKERN_INLINE inline void run_stage(const Formula& formula, const Walk& walk, stage todo,
                                      Summary* total) {
  const Summary found = todo == stage::write ? *total : formula.summarise(walk);
  if (todo == stage::summarise) {
    *total = found;
  } else {
    formula.write(walk, found);
  }
}

template <class Batch, softmax_op Op>
using formula_for = std::conditional_t<is_backward(Op), backward_formula<Batch, is_log(Op)>,
                                       forward_formula<Batch, is_log(Op)>>;

}  // namespace gradkern::detail::rowwise
