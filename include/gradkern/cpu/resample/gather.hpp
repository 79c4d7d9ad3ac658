// The micro-kernel of average pooling and resampling: weighted sums of whole vectors.
//
//   for each row of targets (n, d, h):
//     list the rows of sources that it reads, each with the product of its two weights
//     for each target w of the row, and each block of up to 4 vectors of channels:
//       total = sum over the listed rows of: the row's weight * (sum over taps: weight * source)
//
// Lanes lie along axis 1, so they all have the same taps and none needs a mask or a shuffle. Only
// cells inside a window are loaded, so a NaN reaches no other target. The sums stay in registers,
// and overlapping windows share their loads through the caches. A caller whose contiguous axis is
// not the channels passes that axis as axis 1.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/cpu/strided.hpp"
#include "gradkern/ops/resample/forms.hpp"

namespace gradkern::detail::resampling {

/// The elements that are worth a thread.
inline constexpr index_t grain = 16 << 10;

/// The taps of some neighbouring targets along one axis. By default each copies its own source.
template <class S>
struct axis_taps {
  const interval* sources = nullptr;  // of each target, along the whole axis
  const S* weights = nullptr;         // `pitch` for each target
  index_t pitch = 0;
  index_t origin = 0;  // the source that comes first in the block at hand

  interval sources_of(index_t target) const {
    if (sources == nullptr) return {target, target + 1};
    return {sources[target].begin - origin, sources[target].end - origin};
  }
  S weight(index_t target, index_t tap) const {
    return sources == nullptr ? 1 : weights[target * pitch + tap];
  }
};

/// The bytes at whose end the hardware's prefetcher stops.
inline constexpr std::size_t page = 4096;

/// Asks for the `Bytes` that lie a page beyond `at`.
template <std::size_t Bytes>
GRADKERN_INLINE inline void prefetch_next_page(const void* at) {
  std::uintptr_t address = reinterpret_cast<std::uintptr_t>(at) + page;
  GRADKERN_UNROLL (line, (Bytes + cache_line - 1) / cache_line) {
    prefetch<1>(address);
    address += cache_line;
  }
}

/// What to do about tensors that outgrow the caches.
struct memory_traffic {
  bool prefetches = false;  // the sources
  bool streams = false;     // the targets, whose lines are then written without being read first
};

template <class Arch, class From, class To>
class gatherer {
  using scalar = accumulator_t<From>;
  using batch = typename simd<From, Arch>::batch;
  static constexpr index_t lanes = simd<From, Arch>::lanes;

 public:
  /// Computes all of `to`. The width must have real taps, and not the default ones.
  [[gnu::noinline]] static void run(const volume<const From>& from, const volume<To>& to,
                                    const spatial<axis_taps<scalar>>& taps,
                                    memory_traffic traffic) {
    if (to.size() == 0) return;
    traffic.streams = traffic.streams && has_aligned_vectors(to);
    const auto compute_row = choose_kernel(from, to);
    std::array<source_row, max_window_rows> rows;
    for (index_t n = 0; n < to.sizes[0]; ++n) {
      for (index_t d = 0; d < to.sizes[2]; ++d) {
        const interval planes = taps[0].sources_of(d);
        for (index_t h = 0; h < to.sizes[3]; ++h) {
          const interval lines = taps[1].sources_of(h);
          std::size_t count = 0;
          for (index_t i = 0; i < planes.size(); ++i) {
            for (index_t j = 0; j < lines.size(); ++j) {
              rows[count++] = {from.data + from.offset(n, 0, planes.begin + i, lines.begin + j, 0),
                               taps[0].weight(d, i) * taps[1].weight(h, j)};
            }
          }
          compute_row({rows.data(), count}, from, taps[2], &to(n, 0, d, h, 0), to, traffic);
        }
      }
    }
    if (traffic.streams) end_streaming();
  }

 private:
  struct source_row {
    const From* data;
    scalar weight;
  };
  using row_list = std::span<const source_row>;

  static bool has_aligned_vectors(const volume<To>& to) {
    const index_t starts =
        to.strides[0] | to.sizes[1] | to.strides[2] | to.strides[3] | to.strides[4];
    return starts % lanes == 0 && reinterpret_cast<std::uintptr_t>(to.data) % sizeof(batch) == 0;
  }

  /// Blocks of equal size, or `strips` if whole vectors cannot be loaded and stored.
  static auto choose_kernel(const volume<const From>& from, const volume<To>& to) {
    if (from.strides[1] != 1 || to.strides[1] != 1 || to.sizes[1] < lanes) return &strips;
    constexpr std::array kernels{&blocks<1>, &blocks<2>, &blocks<3>, &blocks<4>};
    const index_t vectors = ceil_div(to.sizes[1], lanes);
    return kernels[static_cast<std::size_t>(ceil_div(vectors, ceil_div(vectors, 4)) - 1)];
  }

  /// One target's sums. Its first tap is `first` elements into each row, and `load(cell, v)` reads
  /// vector `v` of a tap.
  template <int Vectors, class Load>
  GRADKERN_INLINE static void sum_window(batch (&totals)[Vectors], row_list rows, index_t first,
                                         index_t step, const scalar* weights, index_t taps,
                                         const Load& load) {
    GRADKERN_UNROLL (v, Vectors) totals[v] = batch(scalar{});
    if (taps == 0) return;
    for (const source_row& row : rows) {
      const From* cell = row.data + first;
      batch sums[Vectors];
      GRADKERN_UNROLL (v, Vectors) sums[v] = batch(weights[0]) * load(cell, v);
      for (index_t tap = 1; tap < taps; ++tap) {
        cell += step;
        const batch weight(weights[tap]);
        GRADKERN_UNROLL (v, Vectors) sums[v] = fma(weight, load(cell, v), sums[v]);
      }
      GRADKERN_UNROLL (v, Vectors) totals[v] = fma(batch(row.weight), sums[v], totals[v]);
    }
  }

  /// In place of a partial vector, the last one overlaps the one before and repeats its sums.
  template <int Vectors>
  static void blocks(row_list rows, const volume<const From>& from, const axis_taps<scalar>& width,
                     To* row, const volume<To>& to, memory_traffic traffic) {
    const axis_taps<scalar> taps = width;  // copies, which the stores cannot alias
    const index_t from_step = from.strides[4];
    const index_t to_step = to.strides[4];
    const index_t targets = to.sizes[4];
    const index_t last_vector = std::min((Vectors - 1) * lanes, to.sizes[1] - lanes);
    const index_t last_block = to.sizes[1] - lanes - last_vector;
    const auto place = [&](int v)
                           GRADKERN_INLINE { return v == Vectors - 1 ? last_vector : v * lanes; };
    for (index_t w = 0; w < targets; ++w) {
      const interval cells = taps.sources[w];
      const index_t first = (cells.begin - taps.origin) * from_step;
      for (index_t c = 0;; c = std::min(c + Vectors * lanes, last_block)) {
        batch totals[Vectors];
        sum_window(totals, rows, first + c, from_step, taps.weights + w * taps.pitch,
                   cells.end - cells.begin, [&](const From* cell, int v) GRADKERN_INLINE {
                     if (v == 0 && traffic.prefetches) [[unlikely]]
                       prefetch_next_page<Vectors * lanes * sizeof(From)>(cell);
                     return simd<From, Arch>::load(cell + place(v));
                   });
        To* cell = row + w * to_step + c;
        if (!std::is_same_v<To, scalar> || !traffic.streams) {
          GRADKERN_UNROLL (v, Vectors) simd<To, Arch>::store(cell + place(v), totals[v]);
        } else if constexpr (std::is_same_v<To, scalar>) {
          GRADKERN_UNROLL (v, Vectors) store_streaming(cell + place(v), totals[v]);
        }
        if (c == last_block) break;
      }
    }
  }

  /// For any strides, and for fewer channels than lanes.
  static void strips(row_list rows, const volume<const From>& from, const axis_taps<scalar>& taps,
                     To* row, const volume<To>& to, memory_traffic /*traffic*/) {
    for (index_t c = 0; c < to.sizes[1]; c += lanes) {
      const index_t count = std::min(lanes, to.sizes[1] - c);
      const strip<From, Arch> in(count == 1 ? 1 : from.strides[1], count);
      const strip<To, Arch> out(count == 1 ? 1 : to.strides[1], count);
      for (index_t w = 0; w < to.sizes[4]; ++w) {
        const interval cells = taps.sources_of(w);
        batch total[1];
        sum_window(total, rows, from.offset(0, c, 0, 0, cells.begin), from.strides[4],
                   taps.weights + w * taps.pitch, cells.size(),
                   [&](const From* cell, int /*v*/) GRADKERN_INLINE { return in.load(cell); });
        out.store(row + to.offset(0, c, 0, 0, w), total[0]);
      }
    }
  }
};

template <class Arch, class From, class To>
void gather(const volume<From>& from, const volume<To>& to,
            const spatial<axis_taps<accumulator_t<To>>>& taps, memory_traffic traffic = {}) {
  gatherer<Arch, std::remove_const_t<From>, To>::run(from, to, taps, traffic);
}

}  // namespace gradkern::detail::resampling
