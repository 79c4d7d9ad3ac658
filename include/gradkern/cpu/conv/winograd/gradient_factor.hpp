// One factor of Winograd's weight gradient, x or dy, on its way from the tensor to the points.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/winograd/row_gemm.hpp"
#include "gradkern/cpu/conv/winograd/strip_reader.hpp"

namespace gradkern::detail {

/// `Matrix` is the input transform for x, and the output gradient's for dy.
template <class T, class Arch, winograd_matrix Matrix>
class gradient_factor {
  using S = accumulator_t<T>;
  using io = simd<S, Arch>;
  static constexpr index_t lanes = io::lanes;
  static constexpr bool is_x = Matrix == winograd_matrix::input;

 public:
  static constexpr tile_cells side = is_x ? &winograd_part::sources : &winograd_part::targets;

  /// For blocks of `tiles` and `channels`. With `keeps_rows`, the points of every row have a place
  /// of their own, and so can be used again.
  gradient_factor(const winograd_axes& axes, index_t tiles, index_t channels, bool keeps_rows,
                  scratch_layout& layout)
      : channels_(channels),
        strip_pitch_(spread_pitch<S>(max_columns(axes[2], side, tiles) * channels)),
        strips_size_((max_tile_rows(axes) + 1) * strip_pitch_),
        point_pitch_(spread_pitch<S>(tiles * channels)),
        row_pitch_(keeps_rows ? axes[2].most(&winograd_part::points) * point_pitch_ : 0),
        points_(
            layout.reserve<S>(max_points * point_pitch_ + (max_tile_rows(axes) - 1) * row_pitch_)),
        peaks_(layout.reserve<S>(channels)),
        first_columns_(layout.reserve<index_t>(tiles)),
        starts_(layout.reserve<line_start>(tiles)) {}

  /// The elements of the `strips` that the caller lends.
  index_t strips_size() const { return strips_size_; }

  /// About the largest magnitude in each channel, over all that was read since `clear_peaks`.
  const S* peaks(scratch memory) const { return memory(peaks_); }
  void clear_peaks(scratch memory) const { std::fill_n(memory(peaks_), channels_, S{}); }

  /// Reads a block of `tiles` into `strips`.
  void read(const strip_reader<T, Arch>& reader, const source_volume<T>& source,
            const subkernel& sub, interval tiles, S* strips, scratch memory) const {
    strip_rows<S> rows{strips, channels_, strip_pitch_, memory(first_columns_)};
    reader.read(source, sub, side, tiles,
                plane_transform<S, Arch>::template of<Matrix>(is_x ? sub.points() : sub.tile(),
                                                              sub.points()),
                rows, memory);
    for (index_t tile = 0; tile < tiles.size(); ++tile)
      memory(starts_)[tile] = {rows.first_columns[tile] * channels_, tile * channels_};
    for (index_t c = 0; c < source.raw.sizes[1]; c += lanes) {
      S* peak = memory(peaks_) + c;
      io::store(peak, larger(io::load(peak),
                             peak_of<Arch>(rows.peaks(sub) + c, rows.columns, channels_)));
    }
  }

  /// Transforms one row of what was read along the width.
  void transform_row(const winograd_part& wide, index_t tiles, index_t channels, const S* strips,
                     index_t row, scratch memory) const {
    line_kernels<S, Arch, Matrix>::of(is_x ? wide.points() : wide.tile, wide.points())(
        strips + row * strip_pitch_, memory(points_) + row * row_pitch_,
        {{memory(starts_), memory(starts_) + tiles},
         {ceil_div(channels, lanes), lanes, lanes},
         wide.lattices * channels_,
         point_pitch_});
  }

  /// A transformed row, in the order [point][tile][channel], from channel `first` on.
  point_matrices<const S> points(index_t row, index_t first, scratch memory) const {
    return {memory(points_) + row * row_pitch_ + first, channels_, point_pitch_};
  }

 private:
  index_t channels_;
  index_t strip_pitch_;
  index_t strips_size_;
  index_t point_pitch_;
  index_t row_pitch_;
  slot<S> points_, peaks_;
  slot<index_t> first_columns_;
  slot<line_start> starts_;
};

}  // namespace gradkern::detail
