// Where windows and cells meet, and the labels by which a window names its cells.
#pragma once

#include <algorithm>
#include <type_traits>

#include "gradkern/cuda/index.cuh"
#include "gradkern/ops/pool/problem.hpp"

namespace gradkern::detail::gpu::pooling {

/// Whether 0 <= i < count, in one comparison.
template <class Index>
__device__ __forceinline__ bool is_below(Index i, Index count) {
  using bits = std::make_unsigned_t<Index>;
  return static_cast<bits>(i) < static_cast<bits>(count);
}

template <class Index>
struct index_range {
  Index begin, end;
};

/// A `window_axis` for kernels, with the input's and the output's sizes, and divisors that are
/// ready for fast division.
template <class Index>
struct sliding_axis {
  __device__ __forceinline__ Index start_of(Index window) const {
    return window * stride - padding;
  }

  /// From the first cell that a window reads, to beyond its last.
  __device__ __forceinline__ index_range<Index> cells_of(Index window) const {
    const Index start = start_of(window);
    const Index skipped = by_dilation.quotient(max(-start, Index{0}) + dilation - 1);
    return {start + skipped * dilation, min(start + span, in)};
  }

  /// The windows that span a cell.
  __device__ __forceinline__ index_range<Index> windows_over(Index cell) const {
    const Index padded = cell + padding;
    return {padded < span ? 0 : by_stride.quotient(padded - span) + 1,
            min(by_stride.quotient(padded) + 1, out)};
  }

  Index in, out, span, stride, dilation, padding;
  /// How many cells, from a window's start on, its labels can name: its span, or its stride.
  Index frame;
  divisor by_in, by_stride, by_dilation;
};

/// A label is a cell's row-major position in the whole volume, in the box that its window spans, or
/// in the box of one stride that starts with the window. The last two give small numbers.
enum class labelled { in_volume, in_span, in_stride };

/// A problem's windows as kernels see them, with one way of labelling cells.
template <class Index>
struct sliding_windows {
  sliding_windows(const spatial<window_axis>& given, const spatial<index_t>& in,
                  const spatial<index_t>& out, labelled labels) {
    const auto fit = [](index_t value) { return static_cast<Index>(value); };
    index_t step = 1;
    for (std::size_t a = 3; a-- > 0;) {
      const window_axis& w = given[a];
      const index_t frame = labels == labelled::in_stride ? w.stride : w.span();
      axes[a] = {fit(in[a]),      fit(out[a]),    fit(w.span()), fit(w.stride),
                 fit(w.dilation), fit(w.padding), fit(frame),    std::max<index_t>(in[a], 1),
                 w.stride,        w.dilation};
      per_cell[a] = fit(step);
      if (labels != labelled::in_volume) {
        per_window[a] = fit(w.stride * step);
        origin += fit(w.padding * step);
      }
      step *= labels == labelled::in_volume ? in[a] : frame;
    }
  }

  /// The coordinates of the cell at a row-major position in the volume.
  __device__ __forceinline__ void locate(Index position, Index (&cell)[3]) const {
    cell[2] = axes[2].by_in.peel(position);
    cell[1] = axes[1].by_in.peel(position);
    cell[0] = position;
  }

  /// A cell's label in a window is its `number`, less the window's `base`.
  __device__ __forceinline__ Index number(const Index (&cell)[3]) const {
    return cell[0] * per_cell[0] + cell[1] * per_cell[1] + cell[2];
  }
  __device__ __forceinline__ Index base(const Index (&window)[3]) const {
    return window[0] * per_window[0] + window[1] * per_window[1] + window[2] * per_window[2] -
           origin;
  }

  sliding_axis<Index> axes[3];
  Index per_cell[3];
  Index per_window[3]{};
  Index origin = 0;
};

}  // namespace gradkern::detail::gpu::pooling
