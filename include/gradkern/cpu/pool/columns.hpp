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

  /// Several rows are read at once, in runs too short for the processor's own prefetcher.
  static constexpr index_t prefetch_cells = 16;

  tap_run taps;

  template <class Visit>
  GRADKERN_INLINE static void for_each(const geometry& g, const tile& t, const Visit& visit) {
    for (index_t w = t.cells[2].begin; w < t.cells[2].end; ++w) {
      const tap_run taps(g.axes[2], w, g.in[2]);
      index_t c = t.channels.begin;
      for (; c + lanes <= t.channels.end; c += lanes) {
        visit(channel_column{{c, w, lanes, taps.first, 1, 0}, taps});
      }
      if (c < t.channels.end) {
        visit(channel_column{{c, w, t.channels.end - c, taps.first, 1, 0}, taps});
      }
    }
  }

  bool empty() const { return taps.count == 0; }

  /// Offers the taps in one row of x, whose labels start at `label`.
  GRADKERN_INLINE void offer_taps(const volume<const T>& x, const T* row, index_t label,
                                  best& winners) const {
    for_each_tap(x, row, [&](const auto& channels, const T* cell, index_t at) GRADKERN_INLINE {
      winners.offer(channels.load(cell), best::all(label + at));
    });
  }

  /// Writes to each tap in one row of dx its share of `gradient`.
  GRADKERN_INLINE void write_taps(const volume<T>& dx, T* row, index_t label, const best& winners,
                                  typename best::batch gradient) const {
    for_each_tap(dx, row, [&](const auto& channels, T* cell, index_t at) GRADKERN_INLINE {
      channels.store(cell, winners.share_of(label + at, gradient));
    });
  }

  /// Calls `visit(channels, cell, label)`.
  template <class U, class Visit>
  GRADKERN_INLINE void for_each_tap(const volume<U>& v, U* row, const Visit& visit) const {
    U* first = row + origin * v.strides[4];
    const auto tap = [&](const auto& channels, index_t step, index_t i) GRADKERN_INLINE {
      U* cell = first + c * step + i * taps.step * v.strides[4];
      __builtin_prefetch(cell + prefetch_cells * v.strides[4]);
      visit(channels, cell, i * taps.step);
    };
    if (count == lanes && v.strides[1] == 1 && (taps.count == 2 || taps.count == 3)) [[likely]] {
      const strip<T, Arch> whole(1, lanes);
      tap(whole, 1, 0);
      tap(whole, 1, 1);
      if (taps.count == 3) tap(whole, 1, 2);
    } else {
      const strip<T, Arch> channels(v.strides[1], count);
      for (index_t i = 0; i < taps.count; ++i) tap(channels, v.strides[1], i);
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

  static constexpr index_t prefetch_cells = 512;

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
    prefetch(first);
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
    prefetch(first);
    const batch even = winners.share_of(label, gradient);
    const batch odd = winners.share_of(label + 1, gradient);
    strip<T, Arch>(1, std::min(cells, lanes)).store(first, interleave<0>(even, odd));
    if (cells <= lanes) return;
    strip<T, Arch>(1, cells - lanes).store(first + lanes, interleave<1>(even, odd));
  }

  GRADKERN_INLINE static void prefetch(const T* first) {
    __builtin_prefetch(first + prefetch_cells);
    __builtin_prefetch(first + prefetch_cells + lanes);
  }
};

}  // namespace gradkern::detail::pooling
