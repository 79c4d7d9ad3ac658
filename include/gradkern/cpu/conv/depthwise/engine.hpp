// The two depthwise engines, for layers with one source and one target channel in each group. They
// have no sum over channels, and so no GEMM. Both reuse loads by sliding taps along a line of
// outputs, with their weights in registers (ukernels/slide.hpp).
//
// Channels on the lanes (channels.hpp) suit channels-last tensors, and small planes, strides and
// 1-D layers in any layout. Width on the lanes (width.hpp) suits channels-first tensors, and fewer
// channels than lanes.
//
// An input gradient or a transposed layer falls into phases, one for each residue of the stride
// (ops/conv/phase.hpp). A forward stride over 2 gives each residue of the taps its own runs, and
// the width engine splits its patch by residue. With a dilation, a line takes outputs that lie a
// dilation apart (less if it shares a factor with the stride), so that they still share cells.
#pragma once

#include "gradkern/cpu/conv/depthwise/channels.hpp"
#include "gradkern/cpu/conv/depthwise/width.hpp"
#include "gradkern/cpu/conv/estimate.hpp"

namespace gradkern::detail {

/// Whether each group of a pass has one source channel and one target channel.
inline bool is_depthwise(const pass_outline& pass) {
  return !pass.empty() && pass.size.in == 1 && pass.size.out == 1;
}

/// Whether the sliding kernels can take a pass's taps. They add them all in one accumulator, and
/// hold the cells that they all meet, for a vector of outputs. So they leave a huge kernel to the
/// dense engines, which cut it up.
inline bool can_slide(const pass_outline& pass) {
  constexpr index_t most_cells = index_t{1} << 15;
  return is_depthwise(pass) && pass.win.taps() <= max_sum_terms &&
         pass.win.taps() / pass.win.axes[2].kernel <= most_cells / pass.win.axes[2].stride;
}

/// The work of sliding along `axis`, with so many vectors for each target, and so many `sheets` of
/// lines in each plane.
template <class S, class Arch>
work_counts sliding_work(const pass_counts<S, Arch>& n, std::size_t axis, double per_target,
                         index_t sheets) {
  using limits = slide_limits<Arch>;
  const pass_outline& pass = n.pass;
  const window_axis& along = pass.win.axes[axis];
  const auto taps_of = [&](std::size_t a) {
    return ceil_div(pass.win.axes[a].kernel, n.forward() ? 1 : pass.win.axes[a].stride);
  };
  const index_t lattices =
      std::min(pass.target[axis], capped_product(along.dilation, n.forward() ? 1 : along.stride));
  const double line = as_count(pass.target[axis]) / as_count(lattices);
  const index_t period = n.forward() ? std::min(along.stride, along.kernel) : 1;
  const int stride = period == 2 ? 2 : 1;
  const index_t residue = ceil_div(taps_of(axis), period / stride);
  const slide_shape shape = limits::first_run(residue, stride);
  const int run = shape.taps;
  const index_t across = taps_of(0) * taps_of(3 - axis);
  const double sweeps = as_count(ceil_div(taps_of(axis), run)) *
                        as_count(ceil_div(across, limits::most_across(shape)));

  const double vectors = n.targets * per_target;
  // At the ends of a line, a kernel also computes outputs that do not exist.
  const double open = shape.open_sums();
  const double multiplies =
      n.tap_visits * n.share_inside * per_target * (1 + (open - 1) / 2 / line);
  const double lines = vectors / line * sweeps;
  const double together = as_count(sweeps > 1 ? limits::partial_vectors : limits::most_outputs);
  const double lines_in_plane = as_count(pass.target[3 - axis]) * (axis == 1 ? per_target : 1);
  const double per_sweep =
      std::max(std::min(together / line, lines_in_plane / as_count(sheets)), 1.0);
  return {.multiplies = multiplies,
          .loads = multiplies * shape.stride / run,
          .sums = vectors * sweeps,
          .sweeps = lines / per_sweep,
          .lines = lines};
}

/// Width lies on the lanes, and the taps slide down the height.
template <class S, class Arch>
struct depthwise_width_engine {
  using counts = pass_counts<S, Arch>;
  static constexpr index_t lanes = counts::lanes;
  static constexpr engine_kind kind = engine_kind::depthwise_width;
  static constexpr engine_class competes_in = engine_class::depthwise;

  static bool admits(const pass_outline& pass, const engine_choice& /*choice*/) {
    return is_depthwise(pass);
  }

  static void propose(const counts& n, cheapest_choice<Arch>& best) {
    if (can_slide(n.pass)) best.consider({kind}, estimate(n));
  }

  static work_counts estimate(const counts& n) {
    const pass_outline& pass = n.pass;
    const index_t stride = pass.win.axes[2].stride;
    const double row = as_count(ceil_div(pass.target[2], n.forward() ? 1 : stride));
    const double columns = counts::vectors(row);
    const bool has_last = row > lanes && columns * lanes > row;
    work_counts w = sliding_work(n, 1, columns / row, has_last ? 2 : 1);
    const double target_vectors = n.targets * columns / row;
    const double rows = n.sources / as_count(pass.source[2]);
    w.add_moves(rows * counts::vectors(as_count(pass.source[2])),
                !pass.source_channels_last && (stride == 1 || !n.forward()));
    if (pass.target_channels_last || (stride > 1 && !n.forward())) {
      w.transposes += target_vectors;
    } else if (row < lanes || pass.element_bytes < index_t{sizeof(S)}) {
      w.copies += target_vectors;
    }
    // A strided row moves as vectors only if it is longer than one.
    if (stride > max_vector_copy_step || (stride > 1 && row <= lanes))
      w.elements = n.forward() ? n.sources : n.targets;
    const double planes = n.groups * as_count(pass.size.batch);
    w.setups = planes / 8;
    if (pass.weight_gradient) w.lane_sums = n.groups * as_count(pass.win.taps());
    w.conversions = n.converted((n.sources + n.targets) / lanes);
    return w;
  }

  template <class T>
  static auto make(const conv_data_problem<T>& p, const pass_setup<T>& setup) {
    return depthwise_width_data<T, Arch>(p, setup);
  }

  template <class T>
  static auto make(const conv_weight_problem<T>& p, const pass_setup<T>& setup) {
    return depthwise_width_weight<T, Arch>(p, setup);
  }
};

/// Channels lie on the lanes, and the taps slide along the width.
template <class S, class Arch>
struct depthwise_channels_engine {
  using counts = pass_counts<S, Arch>;
  static constexpr engine_kind kind = engine_kind::depthwise_channels;
  static constexpr engine_class competes_in = engine_class::depthwise;

  static bool admits(const pass_outline& pass, const engine_choice& /*choice*/) {
    return is_depthwise(pass);
  }

  static void propose(const counts& n, cheapest_choice<Arch>& best) {
    if (can_slide(n.pass)) best.consider({kind}, estimate(n));
  }

  static work_counts estimate(const counts& n) {
    const pass_outline& pass = n.pass;
    const double per_channel = counts::vectors(n.groups) / n.groups;
    const window_axis& height = pass.win.axes[1];
    const index_t sheets = capped_product(std::min(height.kernel, height.padding * 2 + 1),
                                          n.forward() ? height.dilation : height.stride);
    work_counts w = sliding_work(n, 2, per_channel, sheets);
    if (pass.win.axes[2].kernel == 3 && n.groups >= 2 * counts::lanes &&
        counts::traits::registers > 16) {
      w.sweeps /= 2;  // for pairs of vectors
      w.lines /= 2;
    }
    const bool converts = pass.source_channels_last && pass.target_channels_last &&
                          pass.win.axes[2].kernel <= slide_limits<Arch>::longest_converting;
    const bool usable =
        n.groups >= counts::lanes && (converts || pass.element_bytes == index_t{sizeof(S)});
    if (!usable || !pass.source_channels_last)
      w.add_moves(n.sources * per_channel, pass.source_channels_last);
    if (!usable || !pass.target_channels_last)
      w.add_moves(n.targets * per_channel, pass.target_channels_last);
    // A vector that straddles two cache lines is two accesses.
    if (!fills_vectors(true, pass.size.groups, counts::lanes) && pass.source_channels_last)
      w.loads *= 2;
    w.setups = (w.copies + w.transposes) / 2048;
    w.conversions =
        n.converted((usable ? w.loads : n.sources * per_channel) + n.targets * per_channel);
    return w;
  }

  template <class T>
  static auto make(const conv_data_problem<T>& p, const pass_setup<T>& setup) {
    return depthwise_channels_data<T, Arch>(p, setup);
  }

  template <class T>
  static auto make(const conv_weight_problem<T>& p, const pass_setup<T>& setup) {
    return depthwise_channels_weight<T, Arch>(p, setup);
  }
};

}  // namespace gradkern::detail
