// The unfolded engine: each pass is a plain product of matrices. W is the weights as filters by
// terms, Y is y as channels by positions, and U is x unfolded as terms by positions, where a term
// is a pair of a channel and a tap. This is im2col, as in Chellapilla, Puri and Simard, "High
// Performance Convolutional Neural Networks for Document Processing" (2006), but on one block of U
// at a time, so that scratch memory is bounded for any kernel.
//
// Taps count as channels here, and a matrix that already lies in memory is not copied. So it suits
// long kernels, large strides, few channels of x, few positions with many weights, and pointwise
// layers in channels-first. The lanes hold either positions or terms. data.hpp and weight.hpp give
// the loop nests.
#pragma once

#include "gradkern/cpu/conv/unfolded/data.hpp"
#include "gradkern/cpu/conv/unfolded/estimate.hpp"
#include "gradkern/cpu/conv/unfolded/weight.hpp"

namespace gradkern::detail {

template <class S, class Arch>
struct unfolded_engine {
  using counts = pass_counts<S, Arch>;
  static constexpr engine_kind kind = engine_kind::unfolded;
  static constexpr engine_class competes_in = engine_class::dense;

  static bool admits(const pass_outline& pass, const engine_choice& /*choice*/) {
    return !pass.empty();
  }

  /// Weights in place set the order of the terms. Packed ones take that of x.
  static void propose(const counts& n, cheapest_choice<Arch>& best) {
    const pass_outline& pass = n.pass;
    const bool x_channels_last =
        n.forward() ? pass.source_channels_last : pass.target_channels_last;
    const bool one_order = pass.win.taps() == 1 || (n.forward() ? n.in : n.out) == 1;
    index_t live = 1;
    for (std::size_t i = 0; i < 3; ++i) live *= live_taps(pass, i).size();
    const auto offer = [&](bool channels_innermost, bool in_place) {
      for (const bool positions_on_lanes : {false, true}) {
        const unfolded_variant variant{positions_on_lanes, channels_innermost, in_place};
        best.consider({.kind = kind, .unfolded = variant}, estimate(n, variant));
      }
    };
    const bool x_order = x_channels_last && !one_order;
    const bool own_order = !pass.filters.channels_first;
    const bool in_place =
        (pass.packs_weights || pass.weight_gradient) && can_use_weights<S>(pass, own_order);
    if (in_place) offer(own_order, true);
    const bool crops = !pass.weight_gradient && live < pass.win.taps();
    if (!in_place || x_order != own_order || crops) offer(x_order, false);
  }

  static work_counts estimate(const counts& n, const unfolded_variant& variant) {
    return unfolded_estimate<S, Arch>(n, variant).work();
  }

  template <class T>
  static auto make(const conv_data_problem<T>& p, const pass_setup<T>& setup) {
    return unfolded_data<T, Arch>(p, setup);
  }

  template <class T>
  static auto make(const conv_weight_problem<T>& p, const pass_setup<T>& setup) {
    return unfolded_weight<T, Arch>(p, setup);
  }
};

}  // namespace gradkern::detail
