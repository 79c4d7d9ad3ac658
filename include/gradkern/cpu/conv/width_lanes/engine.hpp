// The width-lanes engine: direct convolution with neighbouring positions on the lanes. It suits
// layers whose groups have too few target channels to fill a vector, such as groups of 2 to 8
// channels and channel multipliers. data.hpp and weight.hpp give the loop nests.
#pragma once

#include <cmath>

#include "gradkern/cpu/conv/common/box_work.hpp"
#include "gradkern/cpu/conv/width_lanes/data.hpp"
#include "gradkern/cpu/conv/width_lanes/weight.hpp"

namespace gradkern::detail {

template <class S, class Arch>
struct width_lanes_engine {
  using counts = pass_counts<S, Arch>;
  using traits = arch_traits<Arch>;
  static constexpr index_t lanes = counts::lanes;
  static constexpr engine_kind kind = engine_kind::width_lanes;
  static constexpr engine_class competes_in = engine_class::dense;

  static bool admits(const pass_outline& pass, const engine_choice& /*choice*/) {
    constexpr index_t max_target_channels = 64;
    return !pass.empty() && pass.size.out <= max_target_channels;
  }

  static void propose(const counts& n, cheapest_choice<Arch>& best) {
    if (admits(n.pass, {kind}) && can_hold_every_tap(n.pass)) best.consider({kind}, estimate(n));
  }

  static work_counts estimate(const counts& n) {
    const pass_outline& pass = n.pass;
    const window_axis& across = pass.win.axes[2];
    const index_t c_block =
        std::min(pass.size.in, pass.weight_gradient ? width_lanes_blocking::weight_channels
                                                    : width_lanes_blocking::data_channels);
    const bool transposes = pass.source_channels_last || pass.target_channels_last;
    const index_t g_block = transposes && c_block == pass.size.in
                                ? width_lanes_blocking::transposed_groups(pass.size.groups, c_block,
                                                                          pass.size.out, lanes)
                                : 1;
    const box_counts boxes(
        n, g_block * c_block, g_block * pass.size.out,
        pass.weight_gradient ? width_lanes_blocking::weight_positions : max_extent,
        lanes_hold::width);
    const double c_blocks = as_count(ceil_div(pass.size.in, c_block));
    // The padding is multiplied too, and so are the lanes that fall on the halo between two rows.
    const auto in_phase = [&](std::size_t i) {
      return ceil_div(boxes.largest.cells[i].size(), n.forward() ? 1 : pass.win.axes[i].stride);
    };
    const double pitch =
        as_count(patch_axis(across, pass.way, boxes.largest.cells[2], lanes_hold::width).size());
    const double plane = counts::vectors(as_count(in_phase(1) - 1) * pitch + as_count(in_phase(2)));
    const double planes = n.targets / as_count(in_phase(1) * in_phase(2));
    const double taps = as_count(pass.win.taps()) / boxes.phases;
    const double multiplies = planes * plane * taps * n.in * n.out;
    work_counts w = pass.weight_gradient ? n.dot_product(multiplies)
                                         : plane_product(multiplies, pass.size.out, plane);
    w.sums = planes * plane * n.out * c_blocks + boxes.padded_cells * n.in / lanes;
    w.setups = boxes.boxes * boxes.phases * c_blocks * (4 + taps / 8) + planes * c_blocks / 4;
    if (pass.weight_gradient) w.lane_sums = boxes.boxes * taps * n.in * n.out;
    boxes.add_patches(w, g_block * c_block, 1);
    boxes.add_targets(w, g_block * pass.size.out, pass.weight_gradient ? c_blocks : 1);
    add_panel_copies(w, n, pass.size.out);
    w.conversions = n.converted((n.sources * n.in + n.targets * n.out) / lanes);
    return w;
  }

  template <class T>
  static auto make(const conv_data_problem<T>& p, const pass_setup<T>& setup) {
    return width_lanes_data<T, Arch>(p, setup);
  }

  template <class T>
  static auto make(const conv_weight_problem<T>& p, const pass_setup<T>& setup) {
    return width_lanes_weight<T, Arch>(p, setup);
  }

 private:
  /// The work of `multiplies` in GEMM tiles whose rows are the `out` target channels, and whose
  /// columns are a plane of so many `vectors`.
  static work_counts plane_product(double multiplies, index_t out, double vectors) {
    const auto columns =
        static_cast<int>(even_piece(static_cast<index_t>(vectors), traits::widest_tile(out)));
    return counts::tiled_product(multiplies, even_piece(out, traits::tile_rows(columns)), columns);
  }
};

}  // namespace gradkern::detail
