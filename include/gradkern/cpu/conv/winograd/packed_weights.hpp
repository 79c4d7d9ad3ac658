// The weights of Winograd's data pass: how they are packed, and how they are transformed.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/common/panels.hpp"
#include "gradkern/cpu/conv/winograd/blocking.hpp"
#include "gradkern/cpu/conv/winograd/plane_transform.hpp"
#include "gradkern/cpu/conv/winograd/weight_peaks.hpp"

namespace gradkern::detail {

/// The packed weights have three sections: the direct engine's panels, for the guard and the
/// fallback; each target channel's largest weight, for the guard; and U = G w, in the order
/// [panel][subkernel][block of source channels][point][source channel][panel width].
///
/// U is up to eight times the weights, and a layer with few tiles would spend its time reading it.
/// With *late* weights U is not stored, and each task transforms what it needs.
template <class T, class Arch>
class winograd_weights {
  using S = accumulator_t<T>;
  using transform = plane_transform<S, Arch>;
  static constexpr index_t lanes = simd<S, Arch>::lanes;

 public:
  winograd_weights(const conv_data_problem<T>& p, const winograd_axes& axes, index_t c_block,
                   bool late)
      : panels(p, row_gemm_shape<S, Arch>::panel_width(p.target_channels())),
        p_(p),
        axes_(axes),
        points_(per_axis_of(axes, [](const winograd_axis& a) { return a.points(); })),
        c_block_(c_block),
        late_(late) {}

  index_t size() const { return transformed_offset(late_ ? 0 : panels.count); }
  index_t peaks_offset(index_t panel) const { return panels.size() + panel * panels.width; }

  /// The elements that `transform_planes` writes for so many channels.
  index_t by_rows_size(index_t channels) const {
    return max_tile_rows(axes_) * axes_[2].most(&winograd_part::taps) * tap_pitch(channels);
  }
  /// The elements of scratch memory that `pack` needs.
  index_t pack_scratch() const {
    return late_ ? 0 : transform::buffer_size + by_rows_size(pack_channels);
  }

  void pack(index_t panel, S* packed, S* buffer) const {
    const index_t channels = p_.source_channels();
    panels.pack<Arch>(p_, panel, packed);
    find_weight_peaks<Arch>(packed + panel * panels.panel_pitch, panels, p_.win.taps(), channels,
                            packed + peaks_offset(panel));
    if (late_) return;
    const auto transform_part = [&](const subkernel& sub) {
      for (index_t c = 0; c < channels;) {
        const interval block = piece(c / c_block_, c_block_, channels);
        const interval now = intersect({c, c + pack_channels}, block);
        S* by_rows = buffer + transform::buffer_size;
        transform_planes(sub, packed, panel, now, by_rows, buffer);
        const index_t pitch = block.size() * panels.width;
        S* to = packed + offset(sub, panel, block) + (c - block.begin) * panels.width;
        for (index_t row = 0; row < sub.rows(); ++row) {
          transform_row(sub, by_rows, row, now.size(),
                        {to + row * sub.parts[2].points() * pitch, panels.width, pitch});
        }
        c = now.end;
      }
    };
    for_each_subkernel({axes_[0].parts(), axes_[1].parts(), axes_[2].parts()}, transform_part);
  }

  /// The elements of U in one panel.
  index_t panel_size() const { return product(points_) * p_.source_channels() * panels.width; }

  /// Where U starts, for a `block` of source channels.
  index_t offset(const subkernel& sub, index_t panel, interval block) const {
    const auto& [deep, high, wide] = sub.parts;
    const index_t earlier_points =
        deep.first_point * points_[1] * points_[2] +
        deep.points() * (high.first_point * points_[2] + high.points() * wide.first_point);
    return transformed_offset(panel) + panels.width * (earlier_points * p_.source_channels() +
                                                       product(sub.points()) * block.begin);
  }

  /// Transforms some source `channels` of one panel along the depth and the height, into the order
  /// [row][tap][source channel][panel width].
  void transform_planes(const subkernel& sub, const S* packed, index_t panel, interval channels,
                        S* to, S* buffer) const {
    const auto& [deep, high, wide] = sub.parts;
    const index_t pitch = tap_pitch(channels.size());
    const auto apply = transform::template of<winograd_matrix::weight>(sub.taps(), sub.points());
    const auto tap_offset = [&](index_t d, index_t h, index_t w) {
      return tap_number(p_.win, d, h, w) * panels.tap_pitch;
    };
    const S* first = packed + panel * panels.panel_pitch + channels.begin * panels.width;
    const index_t row_pitch = wide.taps() * pitch;
    for (index_t tap = 0; tap < wide.taps(); ++tap) {
      apply({first + tap_offset(deep.subphase.taps.first, high.subphase.taps.first,
                                wide.subphase.taps[tap]),
             {tap_offset(deep.subphase.taps.step, 0, 0), tap_offset(0, high.subphase.taps.step, 0),
              lanes}},
            {to + tap * pitch, {high.points() * row_pitch, row_pitch, lanes}},
            channels.size() * panels.width / lanes, buffer);
    }
  }

  /// Completes one row of U.
  void transform_row(const subkernel& sub, const S* by_rows, index_t row, index_t channels,
                     const point_matrices<S>& to) const {
    const winograd_part& wide = sub.parts[2];
    line_kernels<S, Arch, winograd_matrix::weight>::of(wide.taps(), wide.points())(
        by_rows + row * wide.taps() * tap_pitch(channels), to.data,
        {single_start,
         {channels * panels.width / lanes, lanes, lanes},
         tap_pitch(channels),
         to.point_pitch});
  }

  index_t tap_pitch(index_t channels) const { return spread_pitch<S>(channels * panels.width); }

  panel_layout panels;

 private:
  static constexpr index_t pack_channels = 8;  // that `pack` transforms at a time

  index_t transformed_offset(index_t panel) const {
    return round_up(peaks_offset(panels.count), cache_line / sizeof(S)) + panel * panel_size();
  }

  const conv_data_problem<T>& p_;
  const winograd_axes& axes_;
  spatial<index_t> points_;  // along each axis, summed over its parts
  index_t c_block_;
  bool late_;
};

}  // namespace gradkern::detail
