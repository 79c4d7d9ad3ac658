// The first pass of separable pooling: maxima along the width of each input row.
//
// Only this pass reads x, so only it depends on what lies on the lanes. Each class here is one such
// layout. Its `reduce` turns rows of x into lines of maxima, and its `for_each_run` tells the sink
// which outputs the columns of a finished line are.
#pragma once

#include <algorithm>
#include <cstddef>

#include "gradkern/cpu/pool/line.hpp"
#include "gradkern/cpu/pool/output_run.hpp"

namespace gradkern::detail::pooling {

/// Some rows of one plane of x.
struct input_rows {
  index_t d;
  interval h;
  index_t origin;  // the position that labels count from
};

/// With channels on the lanes, taps are read where they lie. A row of a tile holds all of its
/// outputs for one vector of channels, then for the next.
template <class T, class Arch>
struct channel_rows {
  using argmax = vector_argmax<typename simd<T, Arch>::batch>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;

  /// Calls `visit(run, its results)` over output plane `d`.
  template <class Line, class Visit>
  static void for_each_run(const pool_tile& t, index_t d, Line results, const Visit& visit) {
    const index_t width = t.cells[2].size();
    for (index_t h = t.cells[1].begin; h < t.cells[1].end; ++h) {
      for (index_t c = t.channels.begin; c < t.channels.end;
           c += lanes, results = results + width) {
        const index_t count = std::min(lanes, t.channels.end - c);
        visit({t.n, c, d, h, t.cells[2].begin, channel_axis, count, width, 0, 1}, results);
      }
    }
  }

  template <class Line>
  void reduce(const window_grid& g, const volume<const T>& x, const pool_tile& t,
              const input_rows& rows, Line out) const {
    const index_t width = t.cells[2].size();
    const index_t columns = ceil_div(t.channels.size(), lanes) * width;
    for_each_stretch(g.axes[2], t.cells[2], g.in[2], [&](interval outputs, tap_run taps) {
      const Line first = out + (outputs.begin - t.cells[2].begin);
      stretch s{taps, outputs.size(), g.axes[2].stride, t.channels.size(), width};
      for (index_t h = rows.h.begin; h < rows.h.end; ++h) {
        reduce_stretch(x, x.data + x.offset(t.n, t.channels.begin, rows.d, h, taps.first),
                       position_of(g, rows.d, h, taps.first) - rows.origin, s,
                       first + (h - rows.h.begin) * columns);
      }
    });
  }

 private:
  /// Windows of one row that have the same taps inside x, shifted by `stride`.
  struct stretch {
    tap_run taps;
    index_t windows, stride, channels;
    index_t pitch;  // columns from one vector of channels to the next
  };

  // Arguments come by value because a vector store may alias anything that is not local.
  template <class Line>
  [[gnu::noinline]] static void reduce_stretch(const volume<const T>& x, const T* first,
                                               index_t label, const stretch s, Line out) {
    const index_t lane_step = x.strides[1];
    const index_t window_step = s.windows > 1 ? s.stride * x.strides[4] : 0;
    const index_t tap_step = s.taps.count > 1 ? s.taps.step * x.strides[4] : 0;
    const index_t prefetch_offset = prefetch_distance(x, channel_axis);
    for (index_t c = 0; c < s.channels;
         c += lanes, first += lanes * lane_step, out = out + s.pitch) {
      const index_t count = std::min(lanes, s.channels - c);
      with_strip<T, Arch>(lane_step, count, [&](const auto& channels) GRADKERN_INLINE {
        const auto candidate = [&](index_t i, index_t tap) GRADKERN_INLINE {
          const T* cell = first + i * window_step + tap * tap_step;
          if (tap < 2 || tap < s.stride) __builtin_prefetch(cell + prefetch_offset);
          return argmax{channels.load(cell), argmax::broadcast(label + i * s.stride) +
                                                 argmax::broadcast(tap * s.taps.step)};
        };
        scan_windows(s.windows, s.taps.count, candidate, out);
      });
    }
  }
};

/// With width on the lanes, rows are first copied between margins of -inf. Every tap is then a
/// plain load, at the edges too and whatever the strides of x. It takes one channel at a time.
/// The copies hold accumulators `S`, so f32 and the 16-bit types share all but the copying.
template <class S, class Arch>
class padded_rows {
  using batch = typename simd<S, Arch>::batch;
  using argmax = vector_argmax<batch>;
  using scalar = typename argmax::scalar;
  using labels = typename argmax::labels;
  using label_type = typename argmax::label_type;
  static constexpr index_t lanes = batch::size;

 public:
  /// The elements of one copied row under `outputs` windows.
  static index_t pitch(const window_axis& axis, index_t outputs) {
    return round_up(round_up(outputs, lanes) * axis.stride + axis.span(), lanes) + lanes;
  }

  /// Fills `copies`, which has room for `rows` rows, with -inf. `first_labels` gets the label of
  /// each output's first cell inside x, which wins if all are -inf, though the margin comes before
  /// it.
  padded_rows(const window_grid& g, interval outputs, index_t rows, scalar* copies,
              label_type* first_labels)
      : axis_(g.axes[2]),
        cells_(inputs_under(axis_, outputs, g.in[2])),
        margin_(cells_.empty() ? 0 : cells_.begin - axis_.input_at(outputs.begin, 0)),
        columns_(ceil_div(outputs.size(), lanes)),
        pitch_(pitch(axis_, outputs.size())),
        copies_(copies),
        first_labels_(first_labels) {
    const batch lowest(argmax::lowest);
    for (index_t i = 0; i < rows * pitch_; i += lanes) lowest.store_unaligned(copies + i);
    for (index_t i = 0; i < columns_ * lanes; ++i) {
      const tap_run taps(axis_, outputs.begin + i, g.in[2]);
      first_labels[i] =
          taps.count > 0 ? static_cast<label_type>(taps.first - cells_.begin) : argmax::no_label;
    }
  }

  /// Calls `visit(run, its results)` over output plane `d`. Whole vectors run along rows where
  /// those are the longer side. The rest run down the plane.
  template <class Line, class Visit>
  void for_each_run(const pool_tile& t, index_t d, Line results, const Visit& visit) const {
    const index_t c = t.channels.begin;
    const interval h = t.cells[1];
    const interval w = t.cells[2];
    const index_t along = w.size() / lanes > h.size() ? w.size() / lanes : 0;
    for (index_t i = 0; along > 0 && i < h.size(); ++i) {
      visit({t.n, c, d, h.begin + i, w.begin, width_axis, lanes, along, 0, lanes},
            results + i * columns_);
    }
    for (index_t i = along; i < columns_; ++i) {
      const index_t count = std::min(lanes, w.size() - i * lanes);
      visit({t.n, c, d, h.begin, w.begin + i * lanes, width_axis, count, h.size(), 1, 0},
            (results + i).every(columns_));
    }
  }

  template <class T, class Line>
  void reduce(const window_grid& g, const volume<const T>& x, const pool_tile& t,
              const input_rows& rows, Line out) const {
    // All rows are copied before any is read: a load across two recent stores would stall.
    if (!cells_.empty())
      copy(x, &x(t.n, t.channels.begin, rows.d, rows.h.begin, cells_.begin), rows.h.size());
    const index_t label =
        position_of(g, rows.d, rows.h.begin, std::min(cells_.begin, g.in[2])) - rows.origin;
    if (axis_.stride == 1) return reduce_copies<1>(rows.h.size(), label, g.in[2], out);
    if (axis_.stride == 2) return reduce_copies<2>(rows.h.size(), label, g.in[2], out);
    reduce_copies<any_stride>(rows.h.size(), label, g.in[2], out);
  }

 private:
  static constexpr int any_stride = 0;

  /// Widens rows of x into the copies. A row's last vector overlaps the one before, if there is
  /// one.
  template <class T>
  [[gnu::noinline]] void copy(const volume<const T>& x, const T* from, index_t rows) const {
    const index_t step = x.strides[4];
    const index_t row_step = x.strides[3];
    const index_t prefetch_offset = prefetch_distance(x, width_axis);
    const index_t count = std::min(cells_.size(), lanes);
    const index_t last = cells_.size() - count;
    const index_t pitch = pitch_;
    scalar* to = copies_ + margin_;
    with_strip<T, Arch>(step, count, [&](const auto& cells) GRADKERN_INLINE {
      for (; rows > 0; --rows, from += row_step, to += pitch) {
        for (index_t i = 0; i < last; i += lanes) {
          __builtin_prefetch(from + i * step + prefetch_offset);
          cells.load(from + i * step).store_unaligned(to + i);
        }
        __builtin_prefetch(from + last * step + prefetch_offset);
        keep_first(cells.load(from + last * step), count, batch(argmax::lowest))
            .store_unaligned(to + last);
      }
    });
  }

  template <int Stride>
  GRADKERN_INLINE static batch load_tap(const scalar* from, index_t stride) {
    if constexpr (Stride == 1) return batch::load_unaligned(from);
    if constexpr (Stride == 2) {
      return deinterleave<0>(batch::load_unaligned(from), batch::load_unaligned(from + lanes));
    }
    return build<batch>([&](int i) GRADKERN_INLINE { return from[i * stride]; });
  }

  /// Scans the copies. `label` is that of the first cell copied, and grows by `width` with each
  /// row.
  template <int Stride, class Line>
  [[gnu::noinline]] void reduce_copies(index_t rows, index_t label, index_t width, Line out) const {
    const padded_rows self = *this;
    const index_t stride = Stride == any_stride ? axis_.stride : Stride;
    const auto ramp =
        build<labels>([&](int i) { return static_cast<label_type>(i * stride - margin_); });
    const auto reduce_along = [&](index_t windows, index_t row_step, index_t column_step,
                                  index_t row, index_t column) GRADKERN_INLINE {
      const auto candidate = [&](index_t i, index_t tap) GRADKERN_INLINE {
        const index_t r = row + i * row_step;
        const index_t w = (column + i * column_step) * lanes;
        const index_t cell = w * stride + tap * self.axis_.dilation;
        return argmax{load_tap<Stride>(self.copies_ + r * self.pitch_ + cell, stride),
                      argmax::broadcast(label + r * width) +
                          (tap == 0 ? labels::load_unaligned(self.first_labels_ + w)
                                    : ramp + argmax::broadcast(cell))};
      };
      scan_windows(
          windows, self.axis_.kernel, candidate,
          (out + (row * self.columns_ + column)).every(row_step * self.columns_ + column_step));
    };
    if (self.columns_ > rows) {
      for (index_t row = 0; row < rows; ++row) reduce_along(self.columns_, 0, 1, row, 0);
    } else {
      for (index_t column = 0; column < self.columns_; ++column)
        reduce_along(rows, 1, 0, 0, column);
    }
  }

  window_axis axis_;
  interval cells_;   // the part of each row of x that is copied
  index_t margin_;   // the cells of -inf before that part
  index_t columns_;  // vectors of outputs in a row
  index_t pitch_;    // from one copied row to the next
  scalar* copies_;
  const label_type* first_labels_;
};

}  // namespace gradkern::detail::pooling
