// Arrays of partial maxima in scratch memory, and the loop with which every separable pass fills
// one.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>

#include "gradkern/cpu/pool/argmax.hpp"

namespace gradkern::detail::pooling {

/// A strided array of `vector_argmax`, whose entries are called columns. Each is a vector of
/// values, which with `Labelled` is followed by a vector of labels. `step` counts vectors.
template <class Batch, bool Labelled>
struct maxima_line {
  using argmax = vector_argmax<Batch>;
  static constexpr index_t vectors = Labelled ? 2 : 1;

  Batch* data;
  index_t step = vectors;

  maxima_line operator+(index_t columns) const { return {data + columns * step, step}; }
  maxima_line every(index_t columns) const { return {data, columns * step}; }

  GRADKERN_INLINE argmax operator[](index_t i) const {
    if constexpr (Labelled) {
      return {data[i * step], std::bit_cast<typename argmax::labels>(data[i * step + 1])};
    }
    return {data[i * step], argmax::broadcast(0)};
  }
  GRADKERN_INLINE index_t label(index_t i, index_t lane) const {
    typename argmax::label_type found;
    std::memcpy(&found,
                reinterpret_cast<const typename argmax::scalar*>(data + i * step + 1) + lane,
                sizeof found);
    return found;
  }
  GRADKERN_INLINE void put(index_t i, const argmax& winners) const {
    data[i * step] = winners.value;
    if constexpr (Labelled) data[i * step + 1] = std::bit_cast<Batch>(winners.label);
  }
};

/// For each `i` below `windows`, puts in `out[i]` the winner of `candidate(i, tap)` over the taps.
template <class Line, class Candidate>
GRADKERN_INLINE inline void scan_windows(index_t windows, index_t taps, const Candidate& candidate,
                                         const Line out) {
  using argmax = typename Line::argmax;
  if (taps == 0) {
    for (index_t i = 0; i < windows; ++i) out.put(i, argmax::none());
  } else if (taps == 2 || taps == 3) {  // So few taps do not pay for a loop.
    for (index_t i = 0; i < windows; ++i) {
      argmax winners = candidate(i, 0);
      winners.update(candidate(i, 1));
      winners.update(candidate(i, taps - 1));  // A repeated tap changes nothing.
      out.put(i, winners);
    }
  } else {  // Each update waits for the last, so two windows are interleaved to hide that.
    for (index_t i = 0; i < windows; i += 2) {
      const index_t j = std::min(i + 1, windows - 1);
      argmax left = candidate(i, 0);
      argmax right = candidate(j, 0);
      for (index_t tap = 1; tap < taps; ++tap) {
        left.update(candidate(i, tap));
        right.update(candidate(j, tap));
      }
      out.put(i, left);
      out.put(j, right);
    }
  }
}

}  // namespace gradkern::detail::pooling
