// The input-channel-lanes engine: direct convolution with source channels on the lanes. It suits
// layers that go from many channels to a few, such as an RGB output or the input gradient of a
// stem. It has only a data pass, whose loop nest is in data.hpp.
#pragma once

#include <algorithm>
#include <cmath>

#include "gradkern/cpu/conv/estimate.hpp"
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
    if (admits(n.pass, {kind})) best.consider({kind}, estimate(n));
  }

  static work_counts estimate(const counts& n) {
    const pass_outline& pass = n.pass;
    work_counts w = n.dot_product(n.tap_visits * n.share_inside * counts::vectors(n.in) * n.out);
    // Each tap is a short loop, and a partial vector needs a mask.
    w.loads += n.tap_visits * n.share_inside * std::ceil(n.out / traits::max_tile_vectors) *
               (pass.size.in % lanes == 0 ? 0.5 : 2);
    w.setups = n.border_setups();
    w.lane_sums = n.targets * n.out;
    w.elements = n.targets * std::min(n.out, 3.0);
    if (!pass.source_channels_last) w.transposes = counts::halo * n.sources * counts::vectors(n.in);
    w.conversions = n.converted_once();
    return w;
  }

  template <class T>
  static auto make(const conv_data_problem<T>& p, const pass_setup<T>& setup) {
    return input_channel_lanes_data<T, Arch>(p, setup);
  }
};

}  // namespace gradkern::detail
