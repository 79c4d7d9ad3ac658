// Plans the windows that the pair kernel does not take: what lies on the lanes, and the tiles of
// outputs. The lanes take the channels or the width, whichever fills them better.
#pragma once

#include <algorithm>
#include <cstddef>

#include "gradkern/cpu/pool/three_by_three.hpp"
#include "gradkern/cpu/pool/width_pass.hpp"

namespace gradkern::detail::pooling {

enum class tile_kernel { separable_channels, separable_width, three_by_three, direct };

/// Less work than this, in elements, is not worth waking a thread for.
inline constexpr index_t grain = index_t{1} << 14;

/// The most inputs along one axis from the first tap of `outputs` windows to their last.
inline index_t input_span(const window_grid& g, std::size_t axis, index_t outputs) {
  return std::min((outputs - 1) * g.axes[axis].stride + g.axes[axis].span(), g.in[axis]);
}

/// The most positions from the first tap of a box of windows to their last.
inline index_t positions_apart(const window_grid& g, const spatial<index_t>& outputs) {
  return position_of(g, input_span(g, 0, outputs[0]) - 1, input_span(g, 1, outputs[1]) - 1,
                     input_span(g, 2, outputs[2]) - 1);
}

/// `S` is the accumulator, so f32 and the 16-bit types share one copy of this.
template <class S, class Arch>
class tile_plan {
  using batch = typename simd<S, Arch>::batch;
  static constexpr index_t lanes = batch::size;

 public:
  [[gnu::noinline]] tile_plan(const window_grid& windows, volume_layout x) : g(windows) {
    const index_t channels = x.sizes[1];
    if (takes_three_by_three(g, x) && cut_to_fit(tile_kernel::three_by_three, channels)) return;
    if (prefers_width(x) && cut_to_fit(tile_kernel::separable_width, channels)) return;
    if (cut_to_fit(tile_kernel::separable_channels, channels)) return;
    choice = tile_kernel::direct;
    block = lanes;
    size = {1, 1, 1};
  }

  window_grid g;
  tile_kernel choice{};
  index_t block = 1;        // channels in a tile
  spatial<index_t> size{};  // outputs in a tile

  bool channels_on_lanes() const {
    return choice == tile_kernel::separable_channels || choice == tile_kernel::direct;
  }

  /// The vectors in one row of a tile with this many channels and outputs along width.
  index_t columns(index_t channels, index_t outputs) const {
    return channels_on_lanes() ? ceil_div(channels, lanes) * outputs : ceil_div(outputs, lanes);
  }
  /// The input rows that one tile reads in each plane.
  index_t rows_under() const { return input_span(g, 1, size[1]); }
  /// The input planes that one window spans, which is the length of the kernel's ring.
  index_t planes_kept() const { return std::max<index_t>(input_span(g, 0, 1), 1); }

  spatial<interval> all() const { return {{{0, g.out[0]}, {0, g.out[1]}, {0, g.out[2]}}}; }

  /// The number of tiles in a box of outputs. `region` gives each, in row-major order.
  index_t regions(const spatial<interval>& box) const {
    return cuts(box, 0) * cuts(box, 1) * cuts(box, 2);
  }
  spatial<interval> region(spatial<interval> box, index_t i) const {
    for (std::size_t a = 3; a-- > 0;) {
      const index_t count = cuts(box, a);
      const index_t begin = box[a].begin + i % count * size[a];
      box[a] = {begin, std::min(begin + size[a], box[a].end)};
      i /= count;
    }
    return box;
  }

 private:
  index_t cuts(const spatial<interval>& box, std::size_t axis) const {
    return ceil_div(box[axis].size(), size[axis]);
  }

  /// Compares the fraction of lanes that each layout fills. Lanes that must be gathered count half.
  bool prefers_width(volume_layout x) const {
    const auto utilisation = [&](std::size_t axis, index_t count) {
      const double filled = static_cast<double>(count) /
                            static_cast<double>(round_up(std::max<index_t>(count, 1), lanes));
      return x.strides[axis] == 1 ? filled : filled / 2;
    };
    return utilisation(width_axis, g.out[2]) > utilisation(channel_axis, x.sizes[1]);
  }

  /// Small volumes go several to a tile, to share its set-up.
  index_t volumes_per_tile(index_t channels) const {
    return even_piece(channels, grain / std::max<index_t>(g.in[0] * g.in[1] * g.in[2], 1));
  }

  /// Halves a tile until its partial maxima fit in cache, and its labels in their lanes. False if
  /// even the least is too large.
  bool cut_to_fit(tile_kernel separable, index_t channels) {
    choice = separable;
    const index_t unit = channels_on_lanes() ? 1 : lanes;
    block = channels_on_lanes()
                ? std::min(even_piece(channels, 64, 2 * lanes), std::max<index_t>(channels, 1))
                : volumes_per_tile(channels);
    const bool skips_rows = g.axes[1].stride > g.axes[1].span();
    size = {even_piece(g.out[0], 32), even_piece(g.out[1], skips_rows ? 1 : 64),
            even_piece(g.out[2], 64 * unit, unit)};
    const auto labels_fit = [&] {
      return positions_apart(g, size) <= vector_argmax<batch>::last_label;
    };
    while (size[0] > 1 && !labels_fit()) size[0] = ceil_div(size[0], 2);
    while (2 * partial_bytes() > arch_traits<Arch>::l2_bytes || !labels_fit()) {
      if (size[1] > 1 && (4 * size[1] > size[2] / unit || size[2] == unit)) {
        size[1] = ceil_div(size[1], 2);
      } else if (size[2] > unit) {
        size[2] = round_up(ceil_div(size[2], 2), unit);
      } else {
        return false;
      }
    }
    return true;
  }

  /// The scratch of one tile. It is counted in floating point, since an absurd window would
  /// overflow an integer.
  double partial_bytes() const {
    const auto real = [](index_t value) { return static_cast<double>(value); };
    const double lines = real(rows_under()) + real(planes_kept()) * real(size[1]);
    const double copied = real(size[2]) * real(g.axes[2].stride) + real(g.axes[2].span());
    return lines * real(columns(block, size[2])) * real(2 * arch_traits<Arch>::vector_bytes) +
           (channels_on_lanes() ? 0 : real(rows_under() + 1) * copied * real(sizeof(S)));
  }
};

}  // namespace gradkern::detail::pooling
