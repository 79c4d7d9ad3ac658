// The input-channel-lanes engine: direct convolution with source channels on the lanes. It suits
// layers that go from many channels to a few, such as an RGB output or the input gradient of a
// stem. It has only a data pass, whose loop nest is in data.hpp.
#pragma once

#include <algorithm>
#include <cmath>

#include "gradkern/cpu/conv/common/box_work.hpp"
#include "gradkern/cpu/conv/input_channel_lanes/data.hpp"

namespace gradkern::detail {

template <class S, class Arch>
struct input_channel_lanes_engine {
  using counts = pass_counts<S, Arch>;
  using traits = arch_traits<Arch>;
  static constexpr index_t lanes = counts::lanes;
  static constexpr engine_kind kind = engine_kind::input_channel_lanes;
  static constexpr engine_class competes_in = engine_class::dense;

  static bool admits(const pass_outline& pass, const engine_choice& /*choice*/) {
    constexpr index_t max_target_channels = 64;
    return !pass.empty() && !pass.weight_gradient && pass.size.out <= max_target_channels;
  }

  static void propose(const counts& n, cheapest_choice<Arch>& best) {
    if (admits(n.pass, {kind}) && can_hold_every_tap(n.pass)) best.consider({kind}, estimate(n));
  }

  static work_counts estimate(const counts& n) {
    const pass_outline& pass = n.pass;
    const index_t c_block = even_piece(pass.size.in, max_dot_channels, lanes);
    const box_counts boxes(n, c_block, 0, max_dot_positions);
    const double c_blocks = as_count(ceil_div(pass.size.in, c_block));
    // A product's last tile costs as much as a whole one.
    const index_t width = dot_tile_width<Arch>(pass.size.out);
    const double height = traits::dot_rows(static_cast<int>(width));
    const double rows =
        n.targets + boxes.products * (height - 1) * (n.targets < height * boxes.products ? 1 : 0.5);
    const double visits = n.tap_visits * n.share_inside * rows / n.targets;
    work_counts w = n.dot_product(visits * counts::vectors(n.in) * n.out);
    // Each tap is a short loop, and a partial vector needs a mask.
    w.short_loops = visits / height * c_blocks * as_count(ceil_div(pass.size.out, width)) *
                    (pass.size.in % lanes == 0 ? 1 : 2);
    w.setups = boxes.unpadded_setups() * c_blocks;
    w.lane_sums = rows * n.out * c_blocks;
    w.table_entries = (n.targets + 2 * boxes.products * boxes.taps) * c_blocks;
    w.elements = n.targets * std::min(n.out, 3.0);
    if (pass.packs_weights && !(n.forward() && pass.filters.channels_last))
      w.transposes += n.groups * as_count(pass.win.taps()) * n.out * counts::vectors(n.in);
    if (!pass.source_channels_last) boxes.add_patches(w, std::min(c_block, pass.size.in), 1);
    w.conversions = n.converted_once();
    return w;
  }

  template <class T>
  static auto make(const conv_data_problem<T>& p, const pass_setup<T>& setup) {
    return input_channel_lanes_data<T, Arch>(p, setup);
  }
};

}  // namespace gradkern::detail
