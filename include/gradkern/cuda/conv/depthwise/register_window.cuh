// What the two sliding kernels share: the shape of the window that a thread keeps in registers, and
// the reading of its sources straight from global memory. Neighbouring threads read the same rows
// at about the same time, so the cache serves most of those loads.
#pragma once

#include "gradkern/cuda/conv/depthwise/segments.cuh"
#include "gradkern/cuda/conv/depthwise/strip.cuh"

namespace gradkern::detail::gpu::depthwise {

/// A kernel of `Side` x `Side` taps, for `Channels` neighbouring channels. One iteration of a
/// thread's loop reads `rows_read` source rows, and completes `rows_completed` target rows. The
/// `carried` rows after those stay open, since they also meet the next iteration's sources.
template <int Side, int Stride, int SourceDilation, int Channels, int RowsRead, int Blocks>
struct register_window {
  static constexpr int side = Side, stride = Stride, source_dilation = SourceDilation,
                       channels = Channels;
  static constexpr int source_columns =
      (Side + SourceDilation - 1) / SourceDilation;  // that a target meets
  static constexpr int rows_read = RowsRead, rows_completed = RowsRead * SourceDilation / Stride;
  static constexpr int carried = (Side - 1) / Stride;
  static constexpr int blocks = Blocks;  // that must fit one multiprocessor

  /// The open target that `tap` joins to `source`, counted from the first carried one, or -1.
  static GRADKERN_HOST_DEVICE constexpr int target_of(int source, int tap) {
    const int position = source * SourceDilation - tap + carried * Stride;
    return position % Stride == 0 ? position / Stride : -1;
  }

  /// Whether a pass has this window. Only a pass with stride 1 may be dilated along the rows.
  static bool fits(const column_window& g) {
    const bool rows_are_plain = g.rows.dilation == 1 || Stride * SourceDilation == 1;
    return g.a.taps == 1 && g.a.source_dilation.value() == 1 && g.b.taps == Side &&
           g.rows.taps == Side && g.b.tap_step == SourceDilation && g.rows.stride == Stride &&
           g.rows.source_dilation.value() == SourceDilation && rows_are_plain;
  }
};

/// Reads the sources of a segment, one iteration at a time. Padding reads as zeros.
template <class T, class Window>
class source_reader {
 public:
  using source_rows = raw_packet<T, Window::channels>[Window::source_columns][Window::rows_read];

  template <class Pass>
  __device__ __forceinline__ source_reader(const Pass& pass, const segment_grid& grid,
                                           const segment& s, tap_source b, int targets)
      : rows_(first_row(pass.rows, s), grid.dilation, pass.source.rows),
        row_step_(as_int(grid.dilation) * pass.source.strides.row),
        column_step_(pass.b.source_step * pass.source.strides.b) {
    const int a = s.column.a * pass.a.stride - pass.a.lead;
    next_ = pass.source.at({s.column.group, 0, s.column.n, a, b.source}, first_row(pass.rows, s));
    const int met =
        ((targets - 1) * Window::stride + Window::side - 1) / Window::source_dilation + 1;
    rows_.end = targets > 0 && is_within(a, pass.source.sizes.a) ? min(rows_.end, met) : 0;
#pragma unroll
    for (int k = 0; k < Window::source_columns; ++k, b = pass.b.next(b)) {
      if (b.tap < Window::side && is_within(b.source, pass.source.sizes.b)) columns_ |= 1U << k;
    }
  }

  /// Loads the next iteration's sources. Returns a bit for each row that exists, from the first of
  /// them on.
  __device__ __forceinline__ unsigned read(source_rows& x) {
    const unsigned mask = rows_.mask(done_);
    const T* column = next_;
#pragma unroll
    for (int k = 0; k < Window::source_columns; ++k, column = advanced(column, column_step_))
      load_masked(x[k], column, row_step_, has_bit(columns_, k) ? mask : 0);
    next_ += index_t{Window::rows_read} * row_step_;
    done_ += Window::rows_read;
    return mask;
  }

  /// Prefetches the middle column of the next iteration into L2. The neighbouring threads prefetch
  /// the other columns. `last_mask` is what `read` last returned.
  __device__ __forceinline__ void prefetch_next(unsigned last_mask) const {
    constexpr int middle = (Window::source_columns - 1) / 2;
    const unsigned mask = has_bit(columns_, middle) ? last_mask >> Window::rows_read : 0;
    const T* row = next_ + index_t{middle} * column_step_;
#pragma unroll
    for (int i = 0; i < Window::rows_read; ++i, row = advanced(row, row_step_)) {
      if (has_bit(mask, i)) prefetch(row);
    }
  }

 private:
  static __device__ __forceinline__ int first_row(const row_axis& rows, const segment& s) {
    return (s.first_row * Window::stride + rows.shift) / Window::source_dilation - rows.lead;
  }

  valid_rows rows_;
  int row_step_, column_step_, done_ = 0;
  unsigned columns_ = 0;
  const T* next_;
};

}  // namespace gradkern::detail::gpu::depthwise
