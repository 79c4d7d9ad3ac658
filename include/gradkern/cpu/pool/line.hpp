// Lines of maxima in scratch memory, and the one loop that fills them.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>

#include "gradkern/cpu/pool/maxima.hpp"

namespace gradkern::detail::pooling {

/// Vectors of maxima, `step` apart. Without `Labelled`, only their values.
template <class Batch, bool Labelled>
struct line {
  using best = maxima<Batch>;
  static constexpr index_t vectors = Labelled ? 2 : 1;

  Batch* data;
  index_t step = vectors;

  line operator+(index_t columns) const { return {data + columns * step, step}; }
  line every(index_t columns) const { return {data, columns * step}; }

  GRADKERN_INLINE best operator[](index_t i) const {
    if constexpr (Labelled) {
      return {data[i * step], std::bit_cast<typename best::labels>(data[i * step + 1])};
    }
    return {data[i * step], best::all(0)};
  }
  GRADKERN_INLINE index_t label(index_t i, index_t lane) const {
    typename best::label_type found;
    std::memcpy(&found, reinterpret_cast<const typename best::scalar*>(data + i * step + 1) + lane,
                sizeof found);
    return found;
  }
  GRADKERN_INLINE void put(index_t i, const best& winners) const {
    data[i * step] = winners.value;
    if constexpr (Labelled) data[i * step + 1] = std::bit_cast<Batch>(winners.label);
  }
};

/// Puts in `out` the winners of `windows` windows, each among `candidate(window, tap)` for `taps`
/// taps.
template <class Line, class Candidate>
GRADKERN_INLINE inline void scan(index_t windows, index_t taps, const Candidate& candidate,
                                 const Line out) {
  using best = typename Line::best;
  if (taps == 0) {
    for (index_t i = 0; i < windows; ++i) out.put(i, best::none());
  } else if (taps == 2 || taps == 3) {  // too few to pay for a loop
    for (index_t i = 0; i < windows; ++i) {
      best winners = candidate(i, 0);
      winners.offer(candidate(i, 1));
      winners.offer(candidate(i, taps - 1));  // A second offer of one cell changes nothing.
      out.put(i, winners);
    }
  } else {  // Each offer waits for the one before, so two windows go side by side.
    for (index_t i = 0; i < windows; i += 2) {
      const index_t j = std::min(i + 1, windows - 1);
      best left = candidate(i, 0);
      best right = candidate(j, 0);
      for (index_t tap = 1; tap < taps; ++tap) {
        left.offer(candidate(i, tap));
        right.offer(candidate(j, tap));
      }
      out.put(i, left);
      out.put(j, right);
    }
  }
}

}  // namespace gradkern::detail::pooling
