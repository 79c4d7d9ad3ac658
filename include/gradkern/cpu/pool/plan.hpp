// Chooses a pooling kernel, and cuts the outputs into tiles.
#pragma once

#include <algorithm>
#include <cstddef>

#include "gradkern/cpu/pool/width_pass.hpp"

namespace gradkern::detail::pooling {

enum class kernel {
  one_pass_channels,
  one_pass_pairs,
  separable_channels,
  separable_width,
};

/// Less work than this, in elements, is not worth waking a thread for.
inline constexpr index_t grain = index_t{1} << 14;

inline bool overlaps(const geometry& g) {
  for (std::size_t a = 0; a < 3; ++a) {
    if (g.out[a] > 1 && g.axes[a].span() > g.axes[a].stride) return true;
  }
  return false;
}

/// Whether each window takes the next two cells of a row, the last window perhaps only one.
inline bool takes_pairs(const geometry& g) {
  const window_axis& a = g.axes[2];
  return a.kernel == 2 && a.stride == 2 && a.dilation == 1 && a.padding == 0 &&
         2 * (g.out[2] - 1) < g.in[2];
}

/// The most inputs along one axis from the first tap of `outputs` windows to their last.
inline index_t reach(const geometry& g, std::size_t axis, index_t outputs) {
  return std::min((outputs - 1) * g.axes[axis].stride + g.axes[axis].span(), g.in[axis]);
}

template <class T, class Arch>
class plan {
  using batch = typename simd<T, Arch>::batch;
  static constexpr index_t lanes = batch::size;

 public:
  /// `rows_contiguous` tells whether everything that has the shape of x has a width stride of 1.
  plan(const geometry& windows, const volume<const T>& x, bool rows_contiguous) : g(windows) {
    const index_t channels = x.sizes[1];
    const bool channels_inside = x.strides[1] == 1;
    const bool width_on_lanes = !channels_inside && g.out[2] >= std::min<index_t>(channels, 4);
    if (width_on_lanes && rows_contiguous && takes_pairs(g) && !overlaps(g)) {
      cut_for_one_pass(kernel::one_pass_pairs, channels);
      return;
    }
    if (width_on_lanes && cut_to_fit(kernel::separable_width, channels)) return;
    if (overlaps(g) && cut_to_fit(kernel::separable_channels, channels)) return;
    cut_for_one_pass(kernel::one_pass_channels, channels);
  }

  geometry g;
  kernel choice{};
  index_t block = 1;        // channels in a tile
  spatial<index_t> size{};  // outputs in a tile

  bool separable() const {
    return choice == kernel::separable_channels || choice == kernel::separable_width;
  }
  bool channels_on_lanes() const {
    return choice == kernel::one_pass_channels || choice == kernel::separable_channels;
  }

  /// Vectors in one row of a tile with these many channels and outputs along width.
  index_t columns(index_t channels, index_t outputs) const {
    return channels_on_lanes() ? ceil_div(channels, lanes) * outputs : ceil_div(outputs, lanes);
  }
  index_t input_rows() const { return reach(g, 1, size[1]); }
  index_t planes_kept() const { return std::max<index_t>(reach(g, 0, 1), 1); }

  /// Tiles in one (n, c) volume.
  index_t regions() const { return cuts(0) * cuts(1) * cuts(2); }
  spatial<interval> region(index_t i) const {
    return {piece(i / cuts(2) / cuts(1), size[0], g.out[0]),
            piece(i / cuts(2) % cuts(1), size[1], g.out[1]), piece(i % cuts(2), size[2], g.out[2])};
  }

 private:
  index_t cuts(std::size_t axis) const { return ceil_div(g.out[axis], size[axis]); }

  /// Small volumes go several to a tile, to share its set-up.
  index_t volumes_per_tile(index_t channels) const {
    return even_piece(channels, grain / 4 / std::max<index_t>(g.in[0] * g.in[1] * g.in[2], 1));
  }

  /// One pass keeps nothing, so its tiles only need to be worth a task.
  void cut_for_one_pass(kernel one_pass, index_t channels) {
    choice = one_pass;
    block =
        channels_on_lanes() ? even_piece(channels, 64 * lanes, lanes) : volumes_per_tile(channels);
    index_t room = grain / 2 / (channels_on_lanes() ? block : 1);
    for (std::size_t a = 3; a-- > 0;) {
      size[a] = even_piece(g.out[a], room, a == 2 && !channels_on_lanes() ? lanes : 1);
      room /= size[a];
    }
  }

  /// Halves a tile until its partial maxima fit in cache. False if even the least is too large.
  bool cut_to_fit(kernel separable, index_t channels) {
    choice = separable;
    const index_t unit = channels_on_lanes() ? 1 : lanes;
    block = channels_on_lanes() ? even_piece(channels, 64, lanes) : volumes_per_tile(channels);
    const bool skips_rows = g.axes[1].stride > g.axes[1].span();
    size = {even_piece(g.out[0], 32), even_piece(g.out[1], skips_rows ? 1 : 64),
            even_piece(g.out[2], 64 * unit, unit)};
    while (4 * partial_bytes() > arch_traits<Arch>::l2_bytes) {
      if (size[1] > 1 && (size[1] >= size[2] / unit || size[2] == unit)) {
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
    const double lines = real(input_rows()) + real(planes_kept()) * real(size[1]);
    const double copied = real(size[2]) * real(g.axes[2].stride) + real(g.axes[2].span());
    return lines * real(columns(block, size[2])) * real(2 * arch_traits<Arch>::vector_bytes) +
           (channels_on_lanes() ? 0
                                : real(input_rows() + 1) * copied * real(sizeof(accumulator_t<T>)));
  }
};

}  // namespace gradkern::detail::pooling
