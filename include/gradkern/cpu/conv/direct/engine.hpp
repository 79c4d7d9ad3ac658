// The direct engine: an implicit GEMM with target channels on the lanes. It admits every pass, and
// suits pointwise and strided layers, and stems with few source channels.
//
// Tables of offsets stand in for the unfolded input, as in Dukhan, "The Indirect Convolution
// Algorithm" (2019). data.hpp and weight.hpp give the loop nests.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/direct/data.hpp"
#include "gradkern/cpu/conv/direct/weight.hpp"
#include "gradkern/cpu/conv/estimate.hpp"

namespace gradkern::detail {

template <class S, class Arch>
struct direct_engine {
  using counts = pass_counts<S, Arch>;
  static constexpr engine_kind kind = engine_kind::direct;
  static constexpr engine_class competes_in = engine_class::dense;

  static bool admits(const pass_outline& /*pass*/, const engine_choice& /*choice*/) { return true; }

  static void propose(const counts& n, cheapest_choice<Arch>& best) {
    if (admits(n.pass, {kind})) best.consider({kind}, estimate(n));
  }

  static work_counts estimate(const counts& n) {
    const pass_outline& pass = n.pass;
    const double weights = as_count(pass.win.taps()) * n.in * counts::vectors(n.out);
    const index_t rows =
        pass.weight_gradient
            ? pass.size.in *
                  (direct_blocking::multiplies_by_tap(pass.size.in) ? 1 : pass.win.taps())
            : max_extent;
    work_counts w =
        n.panel_product(n.tap_visits * n.share_inside * n.in * counts::vectors(n.out), rows);
    w.conversions = n.converted_once();
    if (pass.weight_gradient) {
      // An accumulator sums about one row of positions.
      w.sums = w.multiplies / as_count(std::min<index_t>(pass.target[2], 64));
      w.add_moves(n.sources * counts::vectors(n.in), pass.source_channels_last);
      w.add_moves(n.targets * counts::vectors(n.out), pass.target_channels_last);
      return w;
    }
    w.sums = n.targets * counts::vectors(n.out);
    w.setups = n.border_setups();
    // Weights that miss the cache are fetched again for each box, of about 128 positions.
    w.l2_misses = counts::weights_miss_l2(weights)
                      ? w.multiplies / std::min(n.tap_visits / as_count(pass.win.taps()), 128.0)
                      : 0;
    if (!direct_blocking::source_suits_kernel(pass.source_channels_last, pass.size.in))
      w.transposes += counts::halo * n.sources * counts::vectors(n.in);
    if (!n.writes_vectors()) w.add_moves(w.sums, pass.target_channels_last);
    return w;
  }

  template <class T>
  static auto make(const conv_data_problem<T>& p, const pass_setup<T>& setup) {
    return direct_data<T, Arch>(p, setup);
  }

  template <class T>
  static auto make(const conv_weight_problem<T>& p, const pass_setup<T>& setup) {
    return direct_weight<T, Arch>(p, setup);
  }
};

}  // namespace gradkern::detail
