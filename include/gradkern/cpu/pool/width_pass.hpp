// The first pass of separable pooling: maxima along the width of each input row.
//
// Each class here walks the columns of a tile, and turns rows of x into lines of maxima.
#pragma once

#include <algorithm>

#include "gradkern/cpu/pool/columns.hpp"

namespace gradkern::detail::pooling {

/// Maxima in scratch memory, one for each column. Without `Labelled`, only their values.
template <class T, class Arch, bool Labelled>
struct line {
  using best = maxima<T, Arch>;
  using batch = typename best::batch;
  static constexpr index_t vectors = Labelled ? 2 : 1;

  batch* data;

  line operator+(index_t columns) const { return {data + columns * vectors}; }

  GRADKERN_INLINE best get() const {
    if constexpr (Labelled) return {data[0], std::bit_cast<typename best::labels>(data[1])};
    return {data[0], best::all(0)};
  }
  GRADKERN_INLINE void put(const best& winners) const {
    data[0] = winners.value;
    if constexpr (Labelled) data[1] = std::bit_cast<batch>(winners.label);
  }
};

/// With channels on the lanes, taps are whole vectors of x.
template <class T, class Arch>
struct channel_rows {
  using columns = channel_column<T, Arch>;
  using best = maxima<T, Arch>;

  template <class Visit>
  GRADKERN_INLINE static void for_each_column(const geometry& g, const tile& t,
                                              const Visit& visit) {
    columns::for_each(g, t, visit);
  }

  template <class Line>
  [[gnu::noinline]] void reduce(const geometry g, const volume<const T> x, const tile t, index_t d,
                                interval rows, Line out) const {
    for (index_t h = rows.begin; h < rows.end; ++h) {
      const T* row = x.data + x.offset(t.n, 0, d, h, 0);
      columns::for_each(g, t, [&](const columns& at) GRADKERN_INLINE {
        best winners = best::start(best::all(at.empty() ? no_index : 0));
        at.offer_taps(x, row, 0, winners);
        out.put(winners);
        out = out + 1;
      });
    }
  }
};

/// With width on the lanes, rows are first copied between margins of -inf. Every tap is then a
/// plain load, at the edges too and whatever the strides of x.
template <class T, class Arch>
class padded_rows {
  using best = maxima<T, Arch>;
  using scalar = typename best::scalar;
  using batch = typename best::batch;
  using label_type = typename best::label_type;
  static constexpr index_t lanes = batch::size;

 public:
  /// The elements of one copied row under `outputs` windows.
  static index_t pitch(const window_axis& axis, index_t outputs) {
    return round_up(round_up(outputs, lanes) * axis.stride + axis.span(), lanes) + lanes;
  }

  /// Prepares `copies`, which has room for `rows` rows, and `first_labels`, one for each lane.
  padded_rows(const geometry& g, interval outputs, index_t rows, scalar* copies,
              label_type* first_labels)
      : copies_(copies), first_labels_(first_labels), pitch_(pitch(g.axes[2], outputs.size())) {
    std::fill_n(copies, rows * pitch_, best::lowest);
    for (index_t i = 0; i < round_up(outputs.size(), lanes); ++i) {
      const interval taps = g.axes[2].taps_inside(outputs.begin + i, g.in[2]);
      first_labels[i] =
          static_cast<label_type>(taps.empty() ? no_index : taps.begin * g.axes[2].dilation);
    }
  }

  template <class Visit>
  GRADKERN_INLINE static void for_each_column(const geometry& g, const tile& t,
                                              const Visit& visit) {
    for (index_t w = t.cells[2].begin; w < t.cells[2].end; w += lanes) {
      visit(column{t.channels.begin, w, std::min(lanes, t.cells[2].end - w),
                   g.axes[2].input_at(w, 0), 4, g.axes[2].stride});
    }
  }

  template <class Line>
  void reduce(const geometry& g, const volume<const T>& x, const tile& t, index_t d, interval rows,
              Line out) const {
    // All rows are copied before any is read: a load across two recent stores would stall.
    copy(g, x, t, d, rows);
    const window_axis& axis = g.axes[2];
    const index_t outputs = t.cells[2].size();
    switch (axis.stride) {
      case 1:
        return scan<1>(axis, outputs, rows.size(), out);
      case 2:
        return scan<2>(axis, outputs, rows.size(), out);
      case 3:
        return scan<3>(axis, outputs, rows.size(), out);
      case 4:
        return scan<4>(axis, outputs, rows.size(), out);
      default:
        return scan<any_stride>(axis, outputs, rows.size(), out);
    }
  }

 private:
  static constexpr int any_stride = 0;

  /// Each row also asks for the one below it in the next plane.
  void copy(const geometry& g, const volume<const T> x, const tile t, index_t d,
            interval rows) const {
    const interval cells = inputs_under(g.axes[2], t.cells[2], g.in[2]);
    if (cells.empty()) return;
    const index_t step = x.strides[4];
    const index_t last = (cells.size() - 1) / lanes * lanes;
    const index_t rest = cells.size() - last;
    const strip<T, Arch> whole(step, lanes);
    const strip<T, Arch> tail(step, rest);
    scalar* to = copies_ + (cells.begin - g.axes[2].input_at(t.cells[2].begin, 0));
    const index_t pitch = pitch_;
    for (index_t h = rows.begin; h < rows.end; ++h, to += pitch) {
      const T* from = &x(t.n, t.channels.begin, d, h, cells.begin);
      for (index_t i = 0; i < last; i += lanes) {
        __builtin_prefetch(from + i * step + x.strides[2]);
        whole.load(from + i * step).store_unaligned(to + i);
      }
      __builtin_prefetch(from + last * step + x.strides[2]);
      keep_first(tail.load(from + last * step), rest, batch(best::lowest))
          .store_unaligned(to + last);
    }
  }

  template <int Stride>
  GRADKERN_INLINE static batch load_tap(const scalar* from, index_t stride) {
    if constexpr (Stride == any_stride) {
      return strip<scalar, Arch>(stride, lanes).load(from);
    } else {
      batch run[std::size_t{Stride}];
      unroll<Stride>([&](auto i)
                         GRADKERN_INLINE { run[i] = batch::load_unaligned(from + i * lanes); });
      return unzip<0>(run);
    }
  }

  template <int Stride, class Line>
  [[gnu::noinline]] void scan(const window_axis axis, index_t outputs, index_t rows,
                              Line out) const {
    const padded_rows self = *this;
    with_tap_count(axis.kernel, [&](auto count) GRADKERN_INLINE {
      for (const scalar* row = self.copies_; rows > 0; --rows, row += self.pitch_) {
        for (index_t w = 0; w < outputs; w += lanes, out = out + 1) {
          const scalar* first = row + w * axis.stride;
          best winners{load_tap<Stride>(first, axis.stride),
                       best::labels::load_unaligned(self.first_labels_ + w)};
          for_each_later_tap(count, [&](index_t tap) GRADKERN_INLINE {
            const index_t at = tap * axis.dilation;
            winners.offer(load_tap<Stride>(first + at, axis.stride), best::all(at));
          });
          out.put(winners);
        }
      }
    });
  }

  scalar* copies_;
  const label_type* first_labels_;
  index_t pitch_;
};

}  // namespace gradkern::detail::pooling
