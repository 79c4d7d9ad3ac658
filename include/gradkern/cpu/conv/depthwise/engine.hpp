// The two depthwise engines, for layers with one source and one target channel in each group. They
// have no sum over channels, and so no GEMM. Both reuse loads by sliding taps along a line of
// outputs that sits in registers (ukernels/slide.hpp).
//
// Channels on the lanes (channels.hpp) suit channels-last tensors, and small planes, strides and
// 1-D layers in any layout. Width on the lanes (width.hpp) suits channels-first tensors, very large
// kernels, and fewer channels than lanes.
//
// An input gradient or a transposed layer falls into phases, one for each residue of the stride
// (ops/conv/phase.hpp). A forward stride gives each residue of the taps its own runs, and the width
// engine splits its patch by residue along the width. With a dilation, a band takes outputs that
// lie a dilation apart (less if it shares a factor with the stride), so that they still share
// cells.
#pragma once

#include "gradkern/cpu/conv/depthwise/channels.hpp"
#include "gradkern/cpu/conv/depthwise/width.hpp"
#include "gradkern/cpu/conv/estimate.hpp"

namespace gradkern::detail {

/// Whether each group of a pass has one source channel and one target channel.
inline bool is_depthwise(const pass_outline& pass) {
  return !pass.empty() && pass.size.in == 1 && pass.size.out == 1;
}

/// Whether the sliding kernels are accurate enough. Their data pass adds all taps in one
/// accumulator, so they leave a huge kernel to the dense engines, which cut up long sums.
inline bool slides_accurately(const pass_outline& pass) {
  return pass.weight_gradient || pass.win.taps() <= max_sum_terms;
}

/// The work of sliding along `axis`, with so many vectors for each target.
template <class S, class Arch>
work_counts sliding_work(const pass_counts<S, Arch>& n, std::size_t axis, double per_target) {
  using traits = arch_traits<Arch>;
  const pass_outline& pass = n.pass;
  const window_axis& along = pass.win.axes[axis];
  const index_t line =
      ceil_div(pass.target[axis], along.dilation * (n.forward() ? 1 : along.stride));
  // A band that has too few outputs costs as much as a whole one.
  const double filled =
      per_target * as_count(round_up(line, traits::slide_outputs)) / as_count(line);
  const index_t run = even_piece(ceil_div(along.kernel, along.stride), traits::slide_taps);
  const double multiplies = n.tap_visits * filled;
  return {.multiplies = multiplies,
          .loads = multiplies * 2.5 / as_count(run),
          .sums = n.targets * filled};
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
    if (admits(n.pass, {kind}) && slides_accurately(n.pass)) best.consider({kind}, estimate(n));
  }

  static work_counts estimate(const counts& n) {
    const pass_outline& pass = n.pass;
    const index_t stride = pass.win.axes[2].stride;
    const double row = as_count(ceil_div(pass.target[2], n.forward() ? 1 : stride));
    work_counts w = sliding_work(n, 1, counts::vectors(row) / row);
    const double rows = n.sources / as_count(pass.source[2]);
    w.add_moves(rows * counts::vectors(as_count(pass.source[2])),
                !pass.source_channels_last && (stride == 1 || !n.forward()));
    if (pass.target_channels_last || (stride > 1 && !n.forward())) w.transposes += w.sums;
    if (row < lanes || stride > max_vector_copy_step) w.elements = n.sources / 2;
    w.setups = n.targets / as_count(pass.target[1] * pass.target[2]) / 3;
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
    return is_depthwise(pass) && pass.size.groups >= counts::lanes;
  }

  static void propose(const counts& n, cheapest_choice<Arch>& best) {
    if (admits(n.pass, {kind}) && slides_accurately(n.pass)) best.consider({kind}, estimate(n));
  }

  static work_counts estimate(const counts& n) {
    const pass_outline& pass = n.pass;
    work_counts w = sliding_work(n, 2, counts::vectors(n.groups) / n.groups);
    // The cells under a band of so large a kernel, read in place, crowd the caches.
    if (pass.source_channels_last && pass.win.taps() > 200) w.l2_misses = w.multiplies / 4;
    const double moved =
        (pass.source_channels_last ? 0 : n.sources) + (pass.target_channels_last ? 0 : n.targets);
    w.copies = moved * counts::vectors(n.groups) / n.groups;
    // The kernel reads the storage dtype itself, and so widens a cell at each load.
    w.conversions = n.converted(w.loads + w.sums);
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
