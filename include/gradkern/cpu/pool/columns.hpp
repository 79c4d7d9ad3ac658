// Two ways to lay a row of windows on the lanes, each of which reads its taps where they lie.
#pragma once

#include <algorithm>

#include "gradkern/cpu/pool/geometry.hpp"
#include "gradkern/cpu/pool/maxima.hpp"

namespace gradkern::detail::pooling {

/// Channels on the lanes. It serves every window and all strides.
template <class T, class Arch>
struct channel_column : column {
  using best = maxima<T, Arch>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;

  tap_run taps;

  template <class Visit>
  GRADKERN_INLINE static void for_each(const geometry& g, const tile& t, const Visit& visit) {
    for (index_t w = t.cells[2].begin; w < t.cells[2].end; ++w) {
      const tap_run taps(g.axes[2], w, g.in[2]);
      for (index_t c = t.channels.begin; c < t.channels.end; c += lanes) {
        visit(channel_column{{c, w, std::min(lanes, t.channels.end - c), taps.first, 1, 0}, taps});
      }
    }
  }

  bool empty() const { return taps.count == 0; }

  /// Offers the taps in one row of x, whose labels start at `label`.
  GRADKERN_INLINE void offer_taps(const volume<const T>& x, const T* row, index_t label,
                                  best& winners) const {
    const strip<T, Arch> channels(x.strides[1], count);
    const T* first = row + c * x.strides[1] + origin * x.strides[4];
    for (index_t i = 0, at = 0; i < taps.count; ++i, at += taps.step) {
      winners.offer(channels.load(first + at * x.strides[4]), best::all(label + at));
    }
  }

  /// Writes to each tap in one row of dx its share of `gradient`.
  GRADKERN_INLINE void write_taps(const volume<T>& dx, T* row, index_t label, const best& winners,
                                  typename best::batch gradient) const {
    const strip<T, Arch> channels(dx.strides[1], count);
    T* first = row + c * dx.strides[1] + origin * dx.strides[4];
    for (index_t i = 0, at = 0; i < taps.count; ++i, at += taps.step) {
      channels.store(first + at * dx.strides[4], winners.share_of(label + at, gradient));
    }
  }
};

/// Width on the lanes, for windows that cut a contiguous row into pairs: the even and the odd
/// lanes of two vectors are the two taps.
template <class T, class Arch>
struct pair_column : column {
  using best = maxima<T, Arch>;
  using batch = typename best::batch;
  using ops = simd<T, Arch>;
  static constexpr index_t lanes = ops::lanes;

  index_t cells;  // inputs under the lanes

  template <class Visit>
  GRADKERN_INLINE static void for_each(const geometry& g, const tile& t, const Visit& visit) {
    const index_t c = t.channels.begin;
    const index_t end = std::min(2 * t.cells[2].end, g.in[2]);
    index_t w = t.cells[2].begin;
    for (; 2 * (w + lanes) <= end; w += lanes) {
      visit(pair_column{{c, w, lanes, 2 * w, 4, 2}, 2 * lanes});
    }
    if (2 * w < end) visit(pair_column{{c, w, t.cells[2].end - w, 2 * w, 4, 2}, end - 2 * w});
  }

  bool empty() const { return false; }

  GRADKERN_INLINE void offer_taps(const volume<const T>& x, const T* row, index_t label,
                                  best& winners) const {
    const T* first = row + c * x.strides[1] + origin;
    const batch low = cells >= lanes ? ops::load(first) : ops::load(first, cells);
    batch high = low;
    if (cells == 2 * lanes) {
      high = ops::load(first + lanes);
    } else if (cells > lanes) {
      high = ops::load(first + lanes, cells - lanes);
    }
    batch odd = deinterleave<1>(low, high);
    if (cells % 2 != 0) odd = keep_first(odd, cells / 2, batch(best::lowest));
    winners.offer(deinterleave<0>(low, high), best::all(label));
    winners.offer(odd, best::all(label + 1));
  }

  GRADKERN_INLINE void write_taps(const volume<T>& dx, T* row, index_t label, const best& winners,
                                  batch gradient) const {
    T* first = row + c * dx.strides[1] + origin;
    const batch even = winners.share_of(label, gradient);
    const batch odd = winners.share_of(label + 1, gradient);
    strip<T, Arch>(1, std::min(cells, lanes)).store(first, interleave<0>(even, odd));
    if (cells <= lanes) return;
    strip<T, Arch>(1, cells - lanes).store(first + lanes, interleave<1>(even, odd));
  }
};

}  // namespace gradkern::detail::pooling
