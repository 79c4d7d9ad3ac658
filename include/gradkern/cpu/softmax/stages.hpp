// Applies a formula of ops/softmax/formulas.hpp to rows, whichever way they lie on the lanes. A
// walk (walks.hpp) hides that, and gives each lane the totals of its own row.
#pragma once

#include "gradkern/cpu/math.hpp"
#include "gradkern/cpu/softmax/reduce.hpp"
#include "gradkern/ops/softmax/formulas.hpp"

namespace gradkern::detail::rowwise {

/// A formula's two reductions over a row or a chunk, in each lane.
template <class Batch>
struct summary {
  Batch max;
  Batch sum;
};

template <class Formula, class Walk, class Batch = typename Formula::number>
GRADKERN_INLINE inline Batch sum_terms(const Formula& formula, const Walk& row, Batch shift = {}) {
  return row.template reduce<Formula::reuses_terms>(
      sum_of<Batch>{}, [&](Batch a, Batch b) GRADKERN_INLINE { return formula.term(a, b, shift); });
}

template <class Formula, class Walk, class Batch = typename Formula::number>
GRADKERN_INLINE inline summary<Batch> summarise(const Formula& formula, const Walk& row) {
  const auto find_max = [&]() GRADKERN_INLINE {
    return row.reduce(max_of<Batch>{},
                      [](Batch a, Batch b) GRADKERN_INLINE { return Formula::key(a, b); });
  };
  if constexpr (Formula::inputs == 1) {
    const Batch max = find_max();
    return {max, sum_terms(formula, row, formula.shift_for(max))};
  } else {
    // The sum needs no maximum here. It goes first, as its pass is the one that prefetches.
    const Batch sum = sum_terms(formula, row);
    return {formula.needs_max() ? find_max() : Batch(max_of<Batch>::identity), sum};
  }
}

/// The summary of a row, from those of its chunks.
template <class Formula, class Batch>
[[gnu::noinline]] summary<Batch> merge(const Formula& formula, const summary<Batch>* chunks,
                                       index_t count) {
  const auto max =
      reduce_vectors<Batch>(count, max_of<Batch>{}, [&](index_t i) { return chunks[i].max; });
  const Batch shift = formula.shift_for(max);
  const auto rescaled = [&](index_t i) GRADKERN_INLINE {
    const Batch sum = formula.rescaled(chunks[i].sum, chunks[i].max, shift);
    // Softmax rounds this product before adding it, and log-softmax lets the compiler fuse the two.
    // Either is accurate, but a change would move the last bit of long rows.
    return Formula::reuses_terms ? in_register(sum) : sum;
  };
  return {max, reduce_vectors<Batch>(count, sum_of<Batch>{}, rescaled)};
}

template <class Formula, class Walk, class Batch>
GRADKERN_INLINE inline void write_row(const Formula& formula, const Walk& row,
                                      const summary<Batch>& total) {
  const auto constants = formula.prepare(total.max, total.sum);
  if constexpr (Formula::reuses_terms) {
    if (row.has_kept()) {
      return row.map_kept([&](Batch term)
                              GRADKERN_INLINE { return Formula::normalised(term, constants); });
    }
  }
  row.map([&](Batch a, Batch b) GRADKERN_INLINE { return formula.result(a, b, constants); });
}

/// `total` is the result of `summarise`, and the input of `write`.
template <class Formula, class Walk, class Summary>
GRADKERN_INLINE inline void run_stage(const Formula& formula, const Walk& walk, softmax_stage todo,
                                      Summary* total) {
  const Summary found = todo == softmax_stage::write ? *total : summarise(formula, walk);
  if (todo == softmax_stage::summarise) {
    *total = found;
  } else {
    write_row(formula, walk, found);
  }
}

}  // namespace gradkern::detail::rowwise
