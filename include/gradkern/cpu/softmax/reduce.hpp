// Pairwise reductions over many vectors. Their order is fixed, and the error of a sum grows only
// with the logarithm of its length.
#pragma once

#include <limits>

#include "gradkern/cpu/math.hpp"

namespace gradkern::detail::rowwise {

template <class Batch>
struct sum_of {
  static constexpr typename Batch::value_type identity = 0;
  GRADKERN_INLINE Batch operator()(Batch a, Batch b) const { return a + b; }
  GRADKERN_INLINE Batch operator()(Batch sum, deferred_product<Batch> p) const {
    return fma(p.a, p.b, sum);
  }
};

/// The maximum may keep a NaN or drop it. That does no harm, since the row's sum keeps it.
template <class Batch>
struct max_of {
  static constexpr auto identity = -std::numeric_limits<typename Batch::value_type>::infinity();
  GRADKERN_INLINE Batch operator()(Batch a, Batch b) const { return vector_math<Batch>::max(a, b); }
};

/// Combines `term(i)` over a short range, in four chains to hide each step's latency. With `Fours`,
/// the range is known to be a multiple of four.
template <class Batch, bool Fours, class Combine, class Term>
GRADKERN_INLINE inline Batch reduce_block(interval range, Combine combine, const Term& term) {
  const Batch none(Combine::identity);
  Batch chains[4] = {none, none, none, none};
  index_t i = range.begin;
  for (; i + 4 <= range.end; i += 4) {
    // Written out, since `unroll` would have the compiler optimise `term` three more times.
    chains[0] = combine(chains[0], term(i));
    chains[1] = combine(chains[1], term(i + 1));
    chains[2] = combine(chains[2], term(i + 2));
    chains[3] = combine(chains[3], term(i + 3));
  }
  if constexpr (!Fours) {
    for (; i < range.end; ++i) chains[3] = combine(chains[3], term(i));
  }
  return combine(combine(chains[0], chains[1]), combine(chains[2], chains[3]));
}

/// Combines `term(i)` for `i` below `count`. Blocks are combined in pairs, as the carries of a
/// binary counter fall. The last block is outside that loop, so that a short row pays for none of
/// that.
template <class Batch, class Combine, class Term>
GRADKERN_INLINE inline Batch reduce_vectors(index_t count, Combine combine, const Term& term) {
  constexpr index_t block = 64;
  Batch pending[48];
  index_t depth = 0;
  index_t i = 0;
  for (; count - i > block; i += block) {
    auto total = reduce_block<Batch, true>({i, i + block}, combine, term);
    for (index_t carry = i / block; carry % 2 == 1; carry /= 2)
      total = combine(pending[--depth], total);
    pending[depth++] = total;
  }
  auto total = reduce_block<Batch, false>({i, count}, combine, term);
  while (depth > 0) total = combine(pending[--depth], total);
  return total;
}

}  // namespace gradkern::detail::rowwise
