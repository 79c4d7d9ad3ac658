// The Winograd engine, after Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks"
// (2016). It suits layers with many channels and two or more taps along some axis.
//
// F(m, r) computes a *tile* of m outputs of an r-tap axis with m + r - 1 multiplies, one at each
// *point* of the transformed domain. The tile is chosen for each axis, from 1 to 4, so a 3x3x3
// layer needs as little as an eighth of the multiplies. Summed over channels, the multiplies at one
// point are a GEMM. Rounding errors follow the largest value in a tile, so a *guard* checks every
// result, and a *fallback* computes the rejected ones again by the direct sum. In the data pass,
// weights that are all whole numbers, alike in all source channels, or zero at a tap always take
// the fallback.
//
//     data, weight                the two passes, with their loop nests: start here
//     blocking, estimate          how many tiles and channels a task takes, and what that costs
//     axis, tiling                strides, dilations and long kernels, cut into plain problems
//     matrices, sparse_factors,   the transforms, from their constants up to a plane of a tile
//       line_transform, square_transform, plane_transform, cube
//     strip_reader, tile_writer   tensors to strips, and strips to results
//     gradient_factor             x or dy, from strips to points
//     row_products, row_gemm      the products of one row of points
//     packed_weights              the data pass's weights, transformed early or late
//     staged_tiles                a task's results, on their way to a fused 16-bit epilogue
//     guard, gains, term_check,   which results to accept
//       weight_peaks, target_list
//     term_sample                 on each call of a weight gradient: whether another engine
//                                 takes over (../run.hpp), and what counts as an outlier
//     rejections, raw_tiles,      the direct sum for the others
//       data_fallback, weight_fallback
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/winograd/data.hpp"
#include "gradkern/cpu/conv/winograd/estimate.hpp"
#include "gradkern/cpu/conv/winograd/weight.hpp"

namespace gradkern::detail {

/// Calls `visit(tile, axes)` for the few tiles that could be the best. Larger tiles save
/// multiplies, but have more transformed weights. So for each limit on the size, height and width
/// take the tile that saves most. The depth also tries the smallest ones, which keep the strips
/// small.
template <class Visit>
void for_each_useful_tile(const pass_outline& pass, const Visit& visit) {
  const auto axis = [&](std::size_t i, index_t tile) {
    return winograd_axis(pass.win.axes[i], pass.way, pass.target[i], tile);
  };
  winograd_axes axes = cut_axes(pass.win, pass.way, pass.target, {1, 1, 1});
  const winograd_axis plain_depth = axes[0];
  spatial<index_t> tile{1, 1, 1};
  for (index_t limit = 2; limit <= max_tile; ++limit) {
    const spatial<index_t> before = tile;
    for (std::size_t i = 0; i < 3; ++i) {
      if (pass.win.axes[i].kernel == 1) continue;
      const winograd_axis larger = axis(i, limit);
      const bool saves =
          larger.points() < limit * pass.win.axes[i].kernel &&
          (!axes[i].valid() || larger.total().points_read < axes[i].total().points_read);
      if (!larger.valid() || !saves) continue;
      axes[i] = larger;
      tile[i] = limit;
    }
    if (tile != before && is_tiled(axes)) visit(tile, axes);
    if (tile[1] == before[1] && tile[2] == before[2]) continue;
    for (index_t depth = 1; depth < std::min<index_t>(tile[0], 3); ++depth) {
      const winograd_axes flatter{depth == 1 ? plain_depth : axis(0, depth), axes[1], axes[2]};
      if (is_tiled(flatter)) visit({depth, tile[1], tile[2]}, flatter);
    }
  }
}

template <class S, class Arch>
struct winograd_engine {
  using counts = pass_counts<S, Arch>;
  static constexpr engine_kind kind = engine_kind::winograd;
  static constexpr engine_class competes_in = engine_class::winograd;

  static bool admits(const pass_outline& pass, const engine_choice& choice) {
    return !pass.empty() && is_tiled(cut_axes(pass.win, pass.way, pass.target, choice.tile));
  }

  static void propose(const counts& n, cheapest_choice<Arch>& best) {
    for_each_useful_tile(n.pass, [&](const spatial<index_t>& tile, const winograd_axes& axes) {
      const winograd_estimate<S, Arch> estimate(n, axes);
      if (n.pass.weight_gradient) return best.consider({kind, tile}, estimate.weight_gradient());
      const engine_choice stored{kind, tile};
      const engine_choice late{
          .kind = kind, .tile = tile, .late_weights = true, .little_scratch = best.saves_memory};
      if (!best.saves_memory && estimate.can_store_weights())
        best.consider(stored, estimate.data(stored));
      best.consider(late, estimate.data(late));
    });
  }

  template <class T>
  static auto make(const conv_data_problem<T>& p, const pass_setup<T>& setup) {
    return winograd_data<T, Arch>(p, setup);
  }

  template <class T>
  static auto make(const conv_weight_problem<T>& p, const pass_setup<T>& setup) {
    return winograd_weight<T, Arch>(p, setup);
  }
};

}  // namespace gradkern::detail
