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
//     blocking                    how many tiles and channels a task takes
//     axis, tiling                strides, dilations and long kernels, cut into plain problems
//     matrices, line_transform,   the transforms, from their constants up to a whole tile
//       transform
//     tile_reader, tile_writer    tensors to points, and points to results
//     staged_tiles                a task's results, on their way to a fused 16-bit epilogue
//     guard, gains, term_check,   which results to accept
//       weight_peaks
//     term_sample                 on each call of a weight gradient: whether another engine
//                                 takes over (../run.hpp), and what counts as an outlier
//     rejections, raw_tiles,      the direct sum for the others
//       data_fallback, weight_fallback
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/estimate.hpp"
#include "gradkern/cpu/conv/winograd/data.hpp"
#include "gradkern/cpu/conv/winograd/weight.hpp"

namespace gradkern::detail {

/// Calls `visit(tile, axes)` for each tile that saves multiplies on every axis that it spans.
template <class Visit>
void for_each_useful_tile(const pass_outline& pass, const Visit& visit) {
  winograd_axis options[3][max_tile];
  spatial<index_t> counts{};
  for (std::size_t i = 0; i < 3; ++i) {
    for (index_t tile = 1; tile <= max_tile; ++tile) {
      const winograd_axis axis(pass.win.axes[i], pass.way, pass.target[i], tile);
      const bool saves = tile == 1 || axis.points() < tile * pass.win.axes[i].kernel;
      if (axis.valid() && saves) options[i][counts[i]++] = axis;
    }
  }
  for_each_index(counts, [&](index_t d, index_t h, index_t w) {
    const winograd_axes axes{options[0][d], options[1][h], options[2][w]};
    if (is_tiled(axes))
      visit(per_axis_of(axes, [](const auto& a) { return a.parts()[0].tile; }), axes);
  });
}

template <class S, class Arch>
struct winograd_engine {
  using counts = pass_counts<S, Arch>;
  static constexpr index_t lanes = counts::lanes;
  static constexpr engine_kind kind = engine_kind::winograd;
  static constexpr engine_class competes_in = engine_class::winograd;

  static bool admits(const pass_outline& pass, const engine_choice& choice) {
    return !pass.empty() && is_tiled(cut_axes(pass.win, pass.way, pass.target, choice.tile));
  }

  static void propose(const counts& n, cheapest_choice<Arch>& best) {
    for_each_useful_tile(n.pass, [&](const spatial<index_t>& tile, const winograd_axes& axes) {
      best.consider({kind, tile}, estimate(n, axes, false));
      if (!n.pass.weight_gradient) best.consider({kind, tile, true}, estimate(n, axes, true));
    });
  }

  static work_counts estimate(const counts& n, const winograd_axes& axes, bool late_weights) {
    const pass_outline& pass = n.pass;
    // Count, over the whole batch, the tiles and the points that are transformed on each side.
    double tiles = n.groups * as_count(pass.size.batch);
    double read = tiles;
    double written = tiles;
    double weights = n.in * counts::vectors(n.out);  // of one group
    double transformed_axes = 0;
    for (const winograd_axis& axis : axes) {
      tiles *= as_count(axis.total().tiles);
      read *= as_count(axis.total().points_read);
      written *=
          as_count(pass.weight_gradient ? axis.total().points_read : axis.total().points_written);
      weights *= as_count(axis.points());
      transformed_axes += axis.most(&winograd_part::points) > 1 ? 1 : 0;
    }
    const winograd_blocker<S, Arch> blocker(axes, pass.size);
    const winograd_blocking block =
        pass.weight_gradient ? blocker.weight_gradient(1) : blocker.data(late_weights, 1);
    const double k_blocks = as_count(ceil_div(pass.size.out, block.k_block));
    const double c_blocks = as_count(ceil_div(pass.size.in, block.c_block));
    const double target_visits = pass.weight_gradient ? c_blocks : 1;
    const double source_points = read * counts::vectors(n.in) * k_blocks;
    const double target_points = written * counts::vectors(n.out) * target_visits;

    work_counts w = n.panel_product(read * n.in * counts::vectors(n.out),
                                    pass.weight_gradient ? pass.size.in : block.tiles);
    const double weights_visited = w.multiplies / as_count(block.tiles);
    w.sums = pass.weight_gradient ? weights_visited : read * counts::vectors(n.out) * c_blocks;
    w.transforms = transformed_axes * (source_points + target_points);
    w.setups = tiles * transformed_axes * (c_blocks * k_blocks + target_visits * k_blocks) +
               read / as_count(block.tiles) * c_blocks * k_blocks;
    w.conversions = n.converted(source_points + n.targets * counts::vectors(n.out) * target_visits);
    if (block.far_exceeds_l2) w.l2_misses = source_points + target_points + w.sums;
    if (counts::weights_miss_l2(weights) && !late_weights && !pass.weight_gradient)
      w.l2_misses += weights_visited;

    if (!fills_vectors(pass.source_channels_last, pass.size.in, lanes)) {
      const double step = n.forward() ? as_count(pass.win.axes[2].stride) : 1;
      w.add_moves(step * source_points / (pass.source_channels_last ? counts::vectors(n.in) : 1),
                  pass.source_channels_last);
    }
    if (!pass.target_channels_last && !n.forward() && pass.win.axes[2].stride > 1) {
      w.elements = n.targets * n.out;
    } else if (!n.writes_vectors()) {
      const double cells =
          pass.weight_gradient ? target_points / 2 : n.targets * counts::vectors(n.out);
      w.add_moves(cells / (pass.target_channels_last ? counts::vectors(n.out) : 1),
                  pass.target_channels_last);
    }

    // A weight transform has few inputs, and most of its work is in its last pass.
    if (pass.weight_gradient) {
      w.transforms += 2 * std::max(n.groups * weights, w.multiplies / as_count(block.chunk_tiles));
      if (!pass.source_channels_last && pass.win.axes[2].stride > 1)
        w.elements += n.groups * n.in * n.out * as_count(pass.win.taps());
    } else if (late_weights) {
      w.transforms += 2 * weights_visited;
      if (block.far_exceeds_l2)
        w.l2_misses +=
            weights_visited + w.multiplies / as_count(panel_width<S, Arch>(pass.size.out));
    } else if (pass.packs_weights) {
      w.transforms += 2 * n.groups * weights;
      if (counts::weights_miss_l2(weights)) w.first_touches = n.groups * weights;
    }
    return w;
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
