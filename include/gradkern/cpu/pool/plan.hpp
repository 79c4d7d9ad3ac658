// Chooses what goes on the lanes for general windows, and cuts the outputs into tiles.
#pragma once

#include <algorithm>
#include <cstddef>

#include "gradkern/cpu/pool/width_pass.hpp"

namespace gradkern::detail::pooling {

enum class kernel { separable_channels, separable_width, direct };

/// Less work than this, in elements, is not worth waking a thread for.
inline constexpr index_t grain = index_t{1} << 14;

/// The most inputs along one axis from the first tap of `outputs` windows to their last.
inline index_t reach(const geometry& g, std::size_t axis, index_t outputs) {
  return std::min((outputs - 1) * g.axes[axis].stride + g.axes[axis].span(), g.in[axis]);
}

/// The most positions from the first tap of a box of windows to their last.
inline index_t positions_apart(const geometry& g, const spatial<index_t>& outputs) {
  return position_of(g, reach(g, 0, outputs[0]) - 1, reach(g, 1, outputs[1]) - 1,
                     reach(g, 2, outputs[2]) - 1);
}

/// `S` is the accumulator, so f32 and the 16-bit types share one copy of this.
template <class S, class Arch>
class plan {
  using batch = typename simd<S, Arch>::batch;
  static constexpr index_t lanes = batch::size;

 public:
  [[gnu::noinline]] plan(const geometry& windows, volume_layout x) : g(windows) {
    const index_t channels = x.sizes[1];
    if (prefers_width(x) && cut_to_fit(kernel::separable_width, channels)) return;
    if (cut_to_fit(kernel::separable_channels, channels)) return;
    choice = kernel::direct;
    block = lanes;
    size = {1, 1, 1};
  }

  geometry g;
  kernel choice{};
  index_t block = 1;        // channels in a tile
  spatial<index_t> size{};  // outputs in a tile

  bool channels_on_lanes() const { return choice != kernel::separable_width; }

  /// Vectors in one row of a tile with these many channels and outputs along width.
  index_t columns(index_t channels, index_t outputs) const {
    return channels_on_lanes() ? ceil_div(channels, lanes) * outputs : ceil_div(outputs, lanes);
  }
  index_t rows_under() const { return reach(g, 1, size[1]); }
  index_t planes_kept() const { return std::max<index_t>(reach(g, 0, 1), 1); }

  spatial<interval> all() const { return {{{0, g.out[0]}, {0, g.out[1]}, {0, g.out[2]}}}; }

  /// Tiles in a box of one (n, c) volume.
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

  /// Compares the share of lanes that each way fills. Lanes that must be gathered count for less.
  bool prefers_width(volume_layout x) const {
    const auto worth = [&](std::size_t axis, index_t count) {
      const double filled = static_cast<double>(count) /
                            static_cast<double>(round_up(std::max<index_t>(count, 1), lanes));
      return x.strides[axis] == 1 ? filled : filled / 2;
    };
    return worth(width_axis, g.out[2]) > worth(channel_axis, x.sizes[1]);
  }

  /// Small volumes go several to a tile, to share its set-up.
  index_t volumes_per_tile(index_t channels) const {
    return even_piece(channels, grain / std::max<index_t>(g.in[0] * g.in[1] * g.in[2], 1));
  }

  /// Halves a tile until its partial maxima fit in cache, and its labels in their lanes. False if
  /// even the least is too large.
  bool cut_to_fit(kernel separable, index_t channels) {
    choice = separable;
    const index_t unit = channels_on_lanes() ? 1 : lanes;
    block = channels_on_lanes()
                ? std::min(even_piece(channels, 64, 2 * lanes), std::max<index_t>(channels, 1))
                : volumes_per_tile(channels);
    const bool skips_rows = g.axes[1].stride > g.axes[1].span();
    size = {even_piece(g.out[0], 32), even_piece(g.out[1], skips_rows ? 1 : 64),
            even_piece(g.out[2], 64 * unit, unit)};
    const auto labels_fit = [&] { return positions_apart(g, size) <= maxima<batch>::last_label; };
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

  /// In floating point, because an absurd window would overflow an integer.
  double partial_bytes() const {
    const auto real = [](index_t value) { return static_cast<double>(value); };
    const double lines = real(rows_under()) + real(planes_kept()) * real(size[1]);
    const double copied = real(size[2]) * real(g.axes[2].stride) + real(g.axes[2].span());
    return lines * real(columns(block, size[2])) * real(2 * arch_traits<Arch>::vector_bytes) +
           (channels_on_lanes() ? 0 : real(rows_under() + 1) * copied * real(sizeof(S)));
  }
};

}  // namespace gradkern::detail::pooling
