// Cuts a grid into tiles of channels x positions, and presents each operand's tile as a sheet.
//
// A tensor of accumulators that is contiguous along the vectors is used in place. Any other, such
// as a 16-bit one or one in the other layout, passes through scratch memory a tile at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "gradkern/core/callback.hpp"
#include "gradkern/cpu/blocks/copy.hpp"
#include "gradkern/cpu/norm/kernels.hpp"
#include "gradkern/cpu/scratch.hpp"
#include "gradkern/cpu/threads.hpp"

namespace gradkern::detail::norms {

/// The fewest cells that are worth a task.
inline constexpr index_t task_cells = 1 << 14;
/// A sum that spans tasks has at most this many parts, which still gives 64 threads four each.
inline constexpr index_t max_chunks = 256;

/// As `team::for_each`, for tasks whose stores may stream. Waiting for those takes as long as a
/// small task, so each worker does it once.
inline void for_each_writer(const team& workers, index_t tasks, callback<void(index_t, int)> body) {
  const index_t shares = std::min<index_t>(tasks, workers.size());
  workers.for_each(shares, [&](index_t share, int worker) {
    const index_t end = (share + 1) * tasks / shares;
    for (index_t task = share * tasks / shares; task < end; ++task) body(task, worker);
    end_streaming();
  });
}

/// Some channels at some positions of one row.
struct tile {
  offsets at;
  interval channels;
  interval positions;
};

/// Scratch memory for `line_terms` and `line_totals`, `copies` times over.
template <class S, class Arch>
class line_arrays {
 public:
  line_arrays() = default;
  line_arrays(index_t count, index_t copies, scratch_layout& layout)
      : pitch_(round_up(count, simd<S, Arch>::lanes)),
        terms_(layout.reserve<S>(5 * pitch_, copies)),
        totals_(layout.reserve<double>(2 * pitch_, copies)) {}

  /// The padding is zeroed too, since stray subnormal numbers would slow the kernels.
  line_terms<S> zeroed_terms(scratch memory, bool through_moments, index_t copy = 0) const {
    std::fill_n(memory(terms_, copy), 5 * pitch_, S{});
    return terms(memory, through_moments, copy);
  }
  line_terms<S> terms(scratch memory, bool through_moments, index_t copy = 0) const {
    S* first = memory(terms_, copy);
    return {{first, first + pitch_, first + 2 * pitch_},
            through_moments ? moment_terms<S*>{first + 3 * pitch_, first + 4 * pitch_}
                            : moment_terms<S*>{}};
  }

  line_totals zeroed_totals(scratch memory, index_t copy = 0) const {
    std::fill_n(memory(totals_, copy), 2 * pitch_, 0.0);
    return totals(memory, copy);
  }
  line_totals totals(scratch memory, index_t copy = 0) const {
    return {memory(totals_, copy), memory(totals_, copy) + pitch_};
  }

 private:
  index_t pitch_ = 0;
  slot<S> terms_;
  slot<double> totals_;
};

template <class T, class Arch>
class tiling {
  using S = accumulator_t<T>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;

 public:
  /// Whether a grid's layout favours vectors that run across its channels.
  static bool suits_channel_lanes(const cell_grid& grid) {
    return grid.favours_channels(std::max<index_t>(lanes / 2, 2));
  }

  /// Tiles have at most `channels` x `positions` cells. If it `streams`, outputs pass the caches by
  /// where their alignment allows. Reserves a worker's memory in `layout`.
  tiling(const cell_grid& grid, bool channel_lanes, index_t channels, index_t positions,
         bool streams, scratch_layout& layout)
      : grid_(grid),
        channel_lanes_(channel_lanes),
        streams_(streams),
        channels_(channels),
        positions_(std::min(grid.axes[0].size, positions)),
        pitch_(round_up(channel_lanes_ ? channels_ : positions_, lanes)) {
    for (std::size_t k = 0; k < of_moments; ++k) {
      const grid_axis& along = channel_lanes_ ? grid.channels : grid.axes[0];
      is_staged_[k] = !std::is_same_v<T, S> || (along.size > 1 && along.strides[k] != 1);
      if (grid.has[k] && is_staged_[k]) staged_[k] = reserve_sheet(layout);
    }
  }

  index_t positions() const { return positions_; }

  slot<S> reserve_sheet(scratch_layout& layout) const {
    return layout.reserve<S>(pitch_ * (channel_lanes_ ? positions_ : channels_));
  }
  sheet<S> scratch_sheet(slot<S> place, scratch memory) const { return {memory(place), pitch_}; }

  /// Visits the tiles at `positions` in order. One tile must hold all of `channels`.
  void for_each(index_t sample, interval channels, interval positions,
                callback<void(const tile&)> visit) const {
    const index_t row = grid_.axes[0].size;
    for (index_t first = positions.begin; first < positions.end;) {
      const index_t end =
          std::min({first + positions_, first + (row - first % row), positions.end});
      visit({grid_.locate(sample, channels.begin, first), channels, {first, end}});
      first = end;
    }
  }

  /// The shape of a tile's sheets, whose lines are its channels or its positions.
  sheet_shape shape_of(const tile& t, sets_of line) const {
    const lines shared =
        channel_lanes_ == (line == sets_of::channels) ? lines::columns : lines::rows;
    // Down the columns, what is wanted next is the rows of the next walks. Along a row it is a
    // little further on, and more so in a tensor that comes from memory.
    const index_t step = grid_.axes[0].strides[of_x] * index_t{sizeof(T)};
    const index_t ahead = shared == lines::columns ? std::min(positions_, max_vectors) * step
                                                   : (streams_ ? 8192 : 4096);
    if (!channel_lanes_) return {t.channels.size(), t.positions.size(), shared, ahead};
    return {t.positions.size(), t.channels.size(), shared, ahead,
            grid_.axes[0].strides[of_x] == t.channels.size()};
  }

  /// The same for a map. With no sums to keep in registers, it takes short walks down the columns,
  /// which write in nearly the order of memory.
  sheet_shape map_shape_of(const tile& t, sets_of line) const {
    constexpr index_t cells_ahead = 2048;
    sheet_shape shape = shape_of(t, line);
    shape.walk_rows = 16;
    if (channel_lanes_ && shape.shared == lines::columns) {
      shape.ahead = std::clamp(cells_ahead / shape.columns, shape.walk_rows, max_vectors) *
                    grid_.axes[0].strides[of_x] * index_t{sizeof(T)};
    }
    return shape;
  }

  sheet<const S> read(operand_number k, const T* data, const tile& t, scratch memory) const {
    if (!grid_.has[k]) return {};
    if (!is_staged_[k]) return in_place<const S>(k, data, t);
    const sheet<S> staged = scratch_sheet(staged_[k], memory);
    const volume<const T> from = cells_of(k, data, t);
    if (from.strides[4] != 0) {
      copy_block<Arch>(from, cells_of(staged, t));
      return staged;
    }
    // A broadcast tensor, as the gradient of a sum is.
    for (index_t row = 0; row < from.sizes[3]; ++row) {
      std::fill_n(staged.data + row * pitch_, from.sizes[4], widen(from(0, 0, 0, row, 0)));
    }
    return staged;
  }

  /// Where to write a tile of an output. `commit` then puts it in its place.
  sheet<S> target(operand_number k, T* data, const tile& t, scratch memory) const {
    if (!grid_.has[k]) return {};
    if (is_staged_[k]) return scratch_sheet(staged_[k], memory);
    sheet<S> out = in_place<S>(k, data, t);
    const index_t columns = (channel_lanes_ ? t.channels : t.positions).size();
    const auto edges = reinterpret_cast<std::uintptr_t>(out.data) |
                       static_cast<std::uintptr_t>(out.pitch | columns) * sizeof(S);
    out.streams = streams_ && edges % cache_line == 0;
    return out;
  }
  void commit(operand_number k, T* data, const tile& t, scratch memory) const {
    if (grid_.has[k] && is_staged_[k]) write(k, data, t, scratch_sheet(staged_[k], memory));
  }
  void write(operand_number k, T* data, const tile& t, sheet<const S> from) const {
    copy_block<Arch>(cells_of(from, t), cells_of(k, data, t));
  }

 private:
  template <class Element, class U>
  sheet<Element> in_place(operand_number k, U* data, const tile& t) const {
    if constexpr (std::is_same_v<Element, U>) {
      return {data + t.at[k], (channel_lanes_ ? grid_.axes[0] : grid_.channels).strides[k]};
    } else {
      return {};
    }
  }

  template <class U>
  volume<U> cells_of(operand_number k, U* data, const tile& t) const {
    const sheet_shape shape = shape_of(t, sets_of::channels);
    const index_t channel = grid_.channels.strides[k];
    const index_t position = grid_.axes[0].strides[k];
    return {data + t.at[k],
            {1, 1, 1, shape.rows, shape.columns},
            {0, 0, 0, channel_lanes_ ? position : channel, channel_lanes_ ? channel : position}};
  }
  template <class U>
  volume<U> cells_of(const sheet<U>& staged, const tile& t) const {
    const sheet_shape shape = shape_of(t, sets_of::channels);
    return {staged.data, {1, 1, 1, shape.rows, shape.columns}, {0, 0, 0, staged.pitch, 1}};
  }

  const cell_grid& grid_;
  bool channel_lanes_, streams_;
  index_t channels_, positions_, pitch_;
  std::array<bool, operand_count> is_staged_{};
  std::array<slot<S>, operand_count> staged_{};
};

}  // namespace gradkern::detail::norms
