// Reductions over many vectors, in a fixed order whose error hardly grows with their number.
#pragma once

#include <algorithm>
#include <limits>

#include "gradkern/cpu/softmax/math.hpp"

namespace gradkern::detail::rowwise {

template <class Batch>
struct sum_of {
  static constexpr typename Batch::value_type identity = 0;
  GRADKERN_INLINE Batch operator()(Batch a, Batch b) const { return a + b; }
};

/// It may keep a NaN or drop it. The sum that follows keeps it.
template <class Batch>
struct max_of {
  static constexpr auto identity = -std::numeric_limits<typename Batch::value_type>::infinity();
  GRADKERN_INLINE Batch operator()(Batch a, Batch b) const { return larger(a, b); }
};

/// Combines `term(i)` over a short range, in four chains to hide each step's latency.
template <class Batch, class Combine, class Term>
GRADKERN_INLINE inline Batch reduce_block(interval range, Combine combine, const Term& term) {
  const Batch none(Combine::identity);
  Batch chains[4] = {none, none, none, none};
  index_t i = range.begin;
  for (; i + 4 <= range.end; i += 4) {
    unroll<4>([&](auto k) GRADKERN_INLINE { chains[k] = combine(chains[k], term(i + k)); });
  }
  for (; i < range.end; ++i) chains[3] = combine(chains[3], term(i));
  return combine(combine(chains[0], chains[1]), combine(chains[2], chains[3]));
}

/// Combines `term(i)` for `i` below `count`. Blocks are combined in pairs, as the carries of a
/// binary counter fall.
template <class Batch, class Combine, class Term>
GRADKERN_INLINE inline Batch reduce_vectors(index_t count, Combine combine, const Term& term) {
  if (count <= 16) {  // too few to repay the set-up below
    Batch total(Combine::identity);
    for (index_t i = 0; i < count; ++i) total = combine(total, term(i));
    return total;
  }
  constexpr index_t block = 64;
  Batch pending[48];
  int depth = 0;
  for (index_t b = 0;; ++b) {
    const interval range{b * block, std::min((b + 1) * block, count)};
    auto total = reduce_block<Batch>(range, combine, term);
    if (range.end == count) {
      while (depth > 0) total = combine(pending[--depth], total);
      return total;
    }
    for (index_t carry = b; carry % 2 == 1; carry /= 2) total = combine(pending[--depth], total);
    pending[depth++] = total;
  }
}

}  // namespace gradkern::detail::rowwise
