// The direct engine: an implicit GEMM with target channels on the lanes. It admits every pass, and
// suits pointwise and strided layers, and stems with few source channels.
//
// Tables of offsets stand in for the unfolded input, as in Dukhan, "The Indirect Convolution
// Algorithm" (2019). data.hpp and weight.hpp give the loop nests.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/common/box_work.hpp"
#include "gradkern/cpu/conv/direct/data.hpp"
#include "gradkern/cpu/conv/direct/weight.hpp"
#include "gradkern/cpu/conv/estimate.hpp"

namespace gradkern::detail {

template <class S, class Arch>
struct direct_engine {
  using counts = pass_counts<S, Arch>;
  using blocking = direct_blocking<S, Arch>;
  static constexpr engine_kind kind = engine_kind::direct;
  static constexpr engine_class competes_in = engine_class::dense;

  static bool admits(const pass_outline& /*pass*/, const engine_choice& /*choice*/) { return true; }

  static void propose(const counts& n, cheapest_choice<Arch>& best) {
    if (!can_hold_every_tap(n.pass)) return;
    best.consider({kind}, estimate(n, false));
    // Only a wide border cuts rows into so many pieces that padding them may pay.
    const window_axis& across = n.pass.win.axes[2];
    if (!n.pass.weight_gradient && across.kernel > 3 && (across.padding > 1 || !n.forward()))
      best.consider({.kind = kind, .pads_rows = true}, estimate(n, true));
  }

  static work_counts estimate(const counts& n, bool pads_rows) {
    work_counts w = n.pass.weight_gradient ? weight_work(n) : data_work(n, pads_rows);
    w.conversions = n.converted_once();
    add_panel_copies(w, n, panel_width<S, Arch>(n.pass.size.out));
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

 private:
  static lanes_hold order_of(const pass_outline& pass) {
    return blocking::patch_order(pass.source_channels_last, pass.size.in);
  }

  /// The loops that the tiles of a product start, if each has this `length`.
  static double loops_of(const work_counts& product, const layer_size& size, index_t length) {
    const auto width = static_cast<int>(panel_width<S, Arch>(size.out) / counts::lanes);
    return product.multiplies / as_count(arch_traits<Arch>::tile_rows(width) * width * length);
  }

  static work_counts data_work(const counts& n, bool pads_rows) {
    const pass_outline& pass = n.pass;
    const bool in_place = n.converted(1) == 0 && !pads_rows &&
                          blocking::source_suits_kernel(pass.source_channels_last, pass.size.in);
    const blocking sizes = blocking::for_data(pass.size, pass.win.taps(), in_place);
    const box_counts boxes(n, sizes.c_block, sizes.k_block, blocking::max_data_positions,
                           order_of(pass), pads_rows);
    const double c_blocks = as_count(ceil_div(pass.size.in, sizes.c_block));
    const double k_blocks = as_count(ceil_div(pass.size.out, sizes.k_block));
    const double per_tap = n.in * counts::vectors(n.out);
    double visits = n.tap_visits * n.share_inside;
    if (pads_rows) {
      const double windows = as_count(pass.target[2]) / as_count(pass.win.axes[2].stride);
      visits = n.tap_visits * n.share_inside_along(0) * n.share_inside_along(1) *
               (n.forward() ? 1 : windows / as_count(pass.source[2]));
    }
    work_counts w =
        n.panel_product(visits * per_tap, static_cast<index_t>(n.targets / boxes.products));
    const double results = n.targets * counts::vectors(n.out);
    w.sums = results * c_blocks + (pads_rows ? boxes.padded_cells * n.in / counts::lanes : 0);
    w.short_loops = loops_of(w, pass.size, sizes.c_block);
    w.setups = boxes.unpadded_setups() * c_blocks * k_blocks;
    const double runs = boxes.taps * (sizes.c_block <= gemm_job<S>::short_run ? 2 + n.in : 2);
    w.table_entries = (n.targets + boxes.products * runs) * c_blocks * k_blocks;
    // What the tiles are too few to prefetch, they wait for.
    const double source = n.sources * n.in * sizeof(S) / cache_line;
    if (source * cache_line > as_count(arch_traits<Arch>::l2_bytes))
      w.cold_lines = std::max(
          source - loops_of(w, pass.size, pass.size.in) / boxes.taps * prefetcher::short_burst,
          0.0);
    if (!sizes.weights_stay_cached) w.l2_misses = boxes.boxes * as_count(pass.win.taps()) * per_tap;
    if (!in_place) boxes.add_patches(w, sizes.c_block, k_blocks);
    if (!n.writes_vectors()) boxes.add_targets(w, std::min(sizes.k_block, pass.size.out), 1);
    return w;
  }

  static work_counts weight_work(const counts& n) {
    const pass_outline& pass = n.pass;
    const index_t taps = pass.win.taps();
    const blocking sizes = blocking::for_weights(pass.size, taps);
    const box_counts boxes(n, sizes.c_block, sizes.k_block, blocking::max_weight_positions,
                           order_of(pass));
    const double c_blocks = as_count(ceil_div(pass.size.in, sizes.c_block));
    const double k_blocks = as_count(ceil_div(pass.size.out, sizes.k_block));
    const double per_tap = n.in * counts::vectors(n.out);
    const bool by_tap = blocking::multiplies_by_tap(sizes.c_block);
    work_counts w = n.panel_product(n.tap_visits * (by_tap ? n.share_inside : 1) * per_tap,
                                    sizes.c_block * (by_tap ? 1 : taps));
    w.sums = boxes.boxes * as_count(taps) *
             as_count(ceil_div(boxes.largest.positions(), blocking::weight_terms)) * per_tap;
    w.short_loops = loops_of(w, pass.size, boxes.largest.cells[2].size());
    const double products = boxes.boxes * c_blocks * k_blocks * as_count(by_tap ? taps : 1);
    w.setups = 4 * boxes.boxes * c_blocks * k_blocks + 2 * products;
    w.table_entries =
        boxes.boxes * k_blocks * as_count(taps) * n.in +
        products * as_count(boxes.largest.positions() / boxes.largest.cells[2].size());
    boxes.add_patches(w, sizes.c_block, k_blocks);
    const index_t width = panel_width<S, Arch>(pass.size.out);
    if (!n.writes_vectors() || pass.size.groups * pass.size.out > 4 * width)
      boxes.add_targets(w, std::min(width, pass.size.out), c_blocks);
    return w;
  }
};

}  // namespace gradkern::detail
