// The width-lanes engine: direct convolution with neighbouring positions on the lanes. It suits
// layers whose groups have too few target channels to fill a vector, such as groups of 2 to 8
// channels and channel multipliers. data.hpp and weight.hpp give the loop nests.
#pragma once

#include <cmath>

#include "gradkern/cpu/conv/estimate.hpp"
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
    if (admits(n.pass, {kind})) best.consider({kind}, estimate(n));
  }

  static work_counts estimate(const counts& n) {
    const pass_outline& pass = n.pass;
    const window_axis& across = pass.win.axes[2];
    const index_t row = n.forward() ? pass.target[2] : pass.source[2];
    // The lanes that fall on the halo between two rows are multiplied, and then dropped.
    const double waste = 1 + as_count(floor_div(across.span() - 1, across.stride)) / as_count(row);
    const double multiplies = n.tap_visits * waste * n.in * n.out / lanes;
    work_counts w =
        pass.weight_gradient ? n.dot_product(multiplies) : plane_product(multiplies, pass.size.out);
    w.sums =
        n.targets * waste * n.out / lanes * std::ceil(n.in / width_lanes_blocking::data_channels);
    // The weight gradient's rows are unaligned, and do not stay in the L1 cache.
    if (pass.weight_gradient) w.loads += multiplies / 3;
    w.copies = n.sources * n.in / lanes;  // the zeros around the patch
    w.setups = n.targets / as_count(pass.target[1] * pass.target[2]);
    const auto move_planes = [&](double cells, double channels, bool channels_last, bool strided) {
      const bool transposes = channels_last && channels * n.groups >= min_vector_copy;
      if (!transposes && (channels_last || (strided && across.stride > max_vector_copy_step))) {
        w.elements += cells * channels;
      } else {
        w.add_moves(
            cells * (transposes && n.groups == 1 ? counts::vectors(channels) : channels / lanes),
            !transposes && !strided);
      }
    };
    move_planes(counts::halo * n.sources, n.in, pass.source_channels_last,
                across.stride > 1 && n.forward());
    move_planes(n.targets, n.out, pass.target_channels_last, across.stride > 1 && !n.forward());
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
  /// The work of `multiplies` in GEMM tiles whose rows are the `out` target channels.
  static work_counts plane_product(double multiplies, index_t out) {
    const int columns = traits::widest_tile(out);
    return counts::tiled_product(multiplies, even_piece(out, traits::tile_rows(columns)), columns);
  }
};

}  // namespace gradkern::detail
