// Reads a block of tiles from a tensor, and transforms it along the depth and the height.
//
// The tiles of a strip overlap along the width. Here each column of cells is transformed once, for
// all tiles that share it. The transform along the width comes later, one row of points at a time.
#pragma once

#include <algorithm>

#include "gradkern/cpu/blocks/prefetcher.hpp"
#include "gradkern/cpu/conv/pass.hpp"
#include "gradkern/cpu/conv/winograd/plane_transform.hpp"
#include "gradkern/cpu/conv/winograd/tiling.hpp"

namespace gradkern::detail {

/// A block's strips, side by side, in the order [row of points][column][channel]. One more row
/// follows those of the points, with about the largest magnitude that went into each element.
template <class S>
struct strip_rows {
  S* data;
  index_t column_pitch;
  index_t row_pitch;
  index_t* first_columns;  // of each tile
  index_t columns = 0;

  S* row(index_t number) const { return data + number * row_pitch; }
  S* peaks(const subkernel& sub) const { return row(sub.rows()); }
};

template <class T, class Arch>
class strip_reader {
  using S = accumulator_t<T>;
  using io = simd<S, Arch>;
  using transform = plane_transform<S, Arch>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;
  /// A tensor that cannot be read in place is packed in pieces of so many cells along the width.
  static constexpr index_t packed_cells = 64;

 public:
  strip_reader(const winograd_axes& axes, scratch_layout& layout)
      : buffer_(layout.reserve<S>(transform::buffer_size)),
        packed_(layout.reserve<S>(max_tile_rows(axes) * packed_cells * 2 * lanes)) {}

  S* buffer(scratch memory) const { return memory(buffer_); }

  /// Queues the cells of `v` that the tiles in `block` cover.
  static void queue_prefetch(const volume<const T>& v, const subkernel& sub, tile_cells side,
                             interval block, prefetcher& ahead) {
    sub.for_each_strip(block, [&](const tile_strip& strip) {
      const strip_cells cells = cells_of(v, sub, side, strip);
      ahead.add_any(with_gaps(cells.inside, cells.column_step));
    });
  }

  /// Transforms every channel of `source` on the tiles in `block`. Channels-last vectors with no
  /// prologue are read where they lie. Anything else is packed, a vector or two at a time.
  void read(const source_volume<T>& source, const subkernel& sub, tile_cells side, interval block,
            const transform& apply, strip_rows<S>& to, scratch memory) const {
    const winograd_part& wide = sub.parts[2];
    const index_t channels = source.raw.sizes[1];
    const index_t in_place =
        has_channel_vectors(source, lanes, lanes) ? channels / lanes * lanes : 0;
    to.columns = 0;
    sub.for_each_strip(block, [&](const tile_strip& strip) {
      for (index_t i = 0; i < strip.w.size(); ++i)
        to.first_columns[strip.ordinal + i] = to.columns + wide.first_column(i);
      const index_t width = strip.w.size() * wide.tile + wide.halo(side);
      const strip_cells cells = cells_of(source.raw, sub, side, strip);
      const column_writer out{apply, cells.present, sub, to, memory(buffer_)};
      out.fill_zeros({0, cells.columns.begin}, channels);
      out.fill_zeros({cells.columns.end, width}, channels);
      if (!cells.columns.empty()) {
        if (in_place > 0)
          out.write(as_accumulators(cells.inside), cells.columns.begin, 0, in_place);
        if (in_place < channels)
          pack_and_write(source.samples({strip.n, strip.n + 1}), cells, in_place, out, memory);
      }
      to.columns += width;
    });
  }

 private:
  /// The cells of a strip that lie inside the tensor.
  struct strip_cells {
    volume<const T> inside;
    std::array<interval, 2> present;  // of a plane
    interval columns;
    index_t column_step;  // in the tensor's cells
  };

  /// Writes the columns of the strip that starts at `to.columns`.
  struct column_writer {
    const transform& apply;
    const std::array<interval, 2>& present;
    const subkernel& sub;
    const strip_rows<S>& to;
    S* buffer;

    index_t offset(index_t column) const { return (to.columns + column) * to.column_pitch; }

    [[gnu::noinline]] void fill_zeros(interval columns, index_t channels) const {
      for (index_t column = columns.begin; column < columns.end; ++column) {
        for (index_t c = 0; c < channels; c += lanes) {
          for (index_t row = 0, rows = sub.rows(); row <= rows; ++row)
            io::store(to.row(row) + offset(column) + c, S{});
        }
      }
    }

    /// Transforms the channels-last `from` into `count` channels, from `column` and channel `c` on.
    [[gnu::noinline]] void write(const volume<const S>& from, index_t column, index_t c,
                                 index_t count) const {
      loop run{count / lanes, lanes, lanes};
      loop outer{from.sizes[4], from.strides[4], to.column_pitch};
      if (run.absorb(outer)) outer = {};
      if (run.count < 8 && run.count < outer.count) std::swap(run, outer);
      for (index_t i = 0; i < outer.count; ++i) {
        const index_t at = offset(column) + c + i * outer.to;
        apply({from.data + i * outer.from, {from.strides[2], from.strides[3], run.from}}, present,
              {to.data + at, {sub.parts[1].points() * to.row_pitch, to.row_pitch, run.to}},
              run.count, buffer, to.peaks(sub) + at);
      }
    }
  };

  static strip_cells cells_of(const volume<const T>& v, const subkernel& sub, tile_cells side,
                              const tile_strip& strip) {
    const spatial<progression> all{(sub.parts[0].*side)(strip.d), (sub.parts[1].*side)(strip.h),
                                   sub.parts[2].columns(side, strip.w)};
    volume<const T> inside = v.cut(0, strip.n, 1);
    spatial<interval> present;
    for (std::size_t i = 0; i < 3; ++i) {
      present[i] = steps_inside(all[i].first, all[i].step, all[i].count, v.sizes[i + 2]);
      inside = cut(inside, i + 2, all[i].part(present[i]));
    }
    return {
        inside, {present[0], present[1]}, inside.size() > 0 ? present[2] : interval{}, all[2].step};
  }

  /// The cells of `columns`, which lie `step` apart in their tensor, and all those between them.
  static volume<const T> with_gaps(volume<const T> columns, index_t step) {
    if (columns.size() == 0) return columns;
    columns.sizes[4] = (columns.sizes[4] - 1) * step + 1;
    columns.strides[4] /= step;
    return columns;
  }

  /// Writes the channels from `first` on. `source` is the strip's sample.
  void pack_and_write(source_volume<T> source, const strip_cells& cells, index_t first,
                      const column_writer& out, scratch memory) const {
    const index_t channels = source.raw.sizes[1];
    // Two vectors of channels-last cells make longer runs of memory. In a contiguous row, copying
    // the cells between the columns is faster than skipping them.
    const index_t most = source.raw.strides[1] == 1 ? 2 * lanes : lanes;
    const index_t step = source.raw.strides[4] == 1 ? cells.column_step : 1;
    const index_t each = even_piece(cells.columns.size(), packed_cells / step);
    for (index_t column = 0; column < cells.columns.size(); column += each) {
      const index_t columns = std::min(each, cells.columns.size() - column);
      source.raw = with_gaps(cells.inside.cut(4, column, columns), step);
      const box shape{{0, 1}, {cells.present[0], cells.present[1], {0, source.raw.sizes[4]}}};
      for (index_t c = first; c < channels; c += most) {
        const index_t count = std::min(most, channels - c);
        const index_t pitch = round_up(count, lanes);
        const volume<S> packed = channels_last_volume(memory(packed_), shape, count, pitch);
        if (count < pitch) std::fill_n(packed.data, shape.positions() * pitch, S{});
        source.channels({c, c + count}).template copy_to<Arch>(packed);
        out.write(packed.cut(4, 0, columns, step), cells.columns.begin + column, c, pitch);
      }
    }
  }

  slot<S> buffer_, packed_;
};

}  // namespace gradkern::detail
