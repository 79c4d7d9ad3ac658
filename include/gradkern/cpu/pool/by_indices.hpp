// The backward from indices: dx[index] += dy. An index may name any cell of its volume, so nothing
// here relies on the windows.
//
//   for each band of dx (bands.hpp):
//     for each part of the outputs whose indices reach the band:
//       for each output, in the order in which dx lies:
//         if its cell is past the cleared part of dx, clear up to a little beyond it
//         add dy to the cell
//
// A forward's indices rise with the outputs, so the clearing runs just ahead of the additions, and
// they find their cells in L1.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "gradkern/cpu/pool/clear.hpp"
#include "gradkern/cpu/pool/gradient.hpp"

namespace gradkern::detail::pooling {

/// Scatters the gradients of some channels of one sample, which one thread owns.
template <class T>
class index_scatter {
 public:
  /// With `banded`, it first records which positions each part of the indices names, so that a band
  /// can pass over the parts that miss it.
  index_scatter(const pool_backward_from_indices<T>& p, index_t n, interval channels, bool banded)
      : dy_(p.dy),
        indices_(p.indices),
        n_(n),
        channels_(channels),
        across_channels_(p.dx.strides[1] == 1 && channels.size() >= least_across),
        part_size_(banded ? std::max(ceil_div(p.dy.positions(), most_parts), least_part)
                          : p.dy.positions()) {
    const auto dy_row = as_one_row(dy_);
    const auto index_row = as_one_row(indices_);
    if (dy_row && index_row) {
      dy_ = *dy_row;
      indices_ = *index_row;
    }
    for (index_t part = 0; part < parts(); ++part) {
      const interval range =
          banded ? index_range_of(part, p.dx.positions()) : interval{0, p.dx.positions()};
      index_ranges_[static_cast<std::size_t>(part)] = {range.begin, range.end};
    }
  }

  void add_to(const gradient_sums<T>& sums) {
    cleared_ = sums.uncleared != nullptr ? 0 : sums.band.size();
    for (index_t part = 0; part < parts(); ++part) {
      const auto [begin, end] = index_ranges_[static_cast<std::size_t>(part)];
      if (intersect({begin, end}, sums.band).empty()) continue;
      for_each_run(part, [&](const run& r) GRADKERN_INLINE { add_run(r, sums); });
    }
    if (cleared_ < sums.band.size()) clear_until(sums, sums.band.end);
  }

 private:
  static constexpr index_t most_parts = 512;
  static constexpr index_t least_part = 64;
  /// How far clearing runs ahead of the additions, in elements: not so far that cells leave the
  /// cache. Prefetching runs ahead of that.
  static constexpr index_t clear_ahead = 1024;
  /// Fewer channels than this do not repay the start of a run.
  static constexpr index_t least_across = 16;

  /// `count` outputs: across the channels from `c` on, or along the width in channel `c`.
  struct run {
    index_t c, count;
    const T* dy;
    const index_t* index;
    index_t dy_step, index_step;
  };

  index_t parts() const { return ceil_div(dy_.positions(), part_size_); }

  /// Walks one part of dy in the order in which dx lies.
  template <class Visit>
  GRADKERN_INLINE void for_each_run(index_t part, const Visit& visit) const {
    const std::size_t axis = across_channels_ ? channel_axis : width_axis;
    // The runs of all channels together stay in L1.
    const index_t length =
        across_channels_ ? 1 : std::max<index_t>(clear_ahead / 2 / channels_.size(), 32);
    const interval outputs = piece(part, part_size_, dy_.positions());
    for_each_row(dy_, outputs, [&](index_t d, index_t h, interval cells) GRADKERN_INLINE {
      for (index_t w = cells.begin; w < cells.end; w += length) {
        const index_t count = across_channels_ ? channels_.size() : std::min(length, cells.end - w);
        for (index_t c = channels_.begin; c < channels_.end; c += across_channels_ ? count : 1) {
          visit(run{c, count, &dy_(n_, c, d, h, w), &indices_(n_, c, d, h, w), dy_.strides[axis],
                    indices_.strides[axis]});
        }
      }
    });
  }

  /// The least range that holds every valid index of a part.
  interval index_range_of(index_t part, index_t positions) const {
    interval range{positions, 0};
    for_each_run(part, [&](const run& r) GRADKERN_INLINE {
      for (index_t i = 0; i < r.count; ++i) {
        const index_t position = r.index[i * r.index_step];
        if (position < 0 || position >= positions) continue;
        range = {std::min(range.begin, position), std::max(range.end, position + 1)};
      }
    });
    return range;
  }

  GRADKERN_INLINE void add_run(const run& r, const gradient_sums<T>& sums) {
    for (index_t i = 0; (i = add_while_clear(r, i, sums)) < r.count;) {
      const index_t position = r.index[i * r.index_step];
      if (sums.band.contains(position)) {
        clear_until(sums, position + 1 + clear_ahead / channels_.size());
      } else {
        ++i;
      }
    }
  }

  /// Adds from gradient `i` on, and returns the first whose cell is not clear or not in the band.
  [[gnu::noinline]] index_t add_while_clear(const run& r, index_t i,
                                            const gradient_sums<T>& sums) const {
    const index_t pitch = across_channels_ ? sums.channel_step : 0;
    const auto begin = static_cast<std::uint64_t>(sums.band.begin);
    accumulator_t<T>* cells = sums.cell(r.c, sums.band.begin) + i * pitch;
    const index_t* index = r.index + i * r.index_step;
    const T* dy = r.dy + i * r.dy_step;
    for (; i < r.count; ++i, cells += pitch, index += r.index_step, dy += r.dy_step) {
      const auto place = static_cast<index_t>(static_cast<std::uint64_t>(*index) - begin);
      if (!is_below(place, cleared_)) break;
      accumulator_t<T>* cell = cells + place * sums.position_step;
      __builtin_prefetch(index + clear_ahead / 4);
      __builtin_prefetch(cell + 3 * clear_ahead);
      *cell += widen(*dy);
    }
    return i;
  }

  /// Clears dx up to position `end`. Returns how many positions are clear.
  [[gnu::noinline]] index_t clear_until(const gradient_sums<T>& sums, index_t end) {
    const volume<T> row{sums.uncleared->data,
                        {},
                        {sums.uncleared->strides[0], sums.channel_step, 0, 0, sums.position_step}};
    end = std::min(end, sums.band.end);
    clear(row, {n_, channels_, {{{0, 1}, {0, 1}, {cleared_, end}}}});
    return cleared_ = end;
  }

  volume<const T> dy_;
  volume<const index_t> indices_;
  index_t n_;
  interval channels_;
  bool across_channels_;
  index_t part_size_;
  // The range of each part's indices. Intervals would all be zeroed, for each block.
  std::array<std::array<index_t, 2>, most_parts> index_ranges_;
  index_t cleared_ = 0;  // so many of the band's first positions are ready to be added to
};

}  // namespace gradkern::detail::pooling
