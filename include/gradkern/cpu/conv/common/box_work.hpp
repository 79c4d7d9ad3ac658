// Counts for the estimates of the engines that work on boxes of targets, with tables of taps.
#pragma once

#include <algorithm>

#include "gradkern/cpu/blocks/patch.hpp"
#include "gradkern/cpu/conv/common/copy_work.hpp"
#include "gradkern/cpu/conv/common/panels.hpp"
#include "gradkern/cpu/conv/common/tables.hpp"
#include "gradkern/cpu/conv/pass.hpp"

namespace gradkern::detail {

/// Whether blocks that hold every tap keep a worker's scratch memory within bounds.
inline bool can_hold_every_tap(const pass_outline& pass) {
  const layer_size& size = pass.size;
  // Each tap takes a few entries of a table, and a block's channels of the patch of one target.
  // A weight gradient also has up to three copies of a block of partial sums.
  const index_t tables = 64 + 8 * std::min<index_t>(size.groups * size.in, 128);
  const index_t sums = 12 * std::min<index_t>(size.in, 16) *
                       std::min<index_t>(round_up(size.groups * size.out, 16), 64);
  return pass.win.taps() <= (6 << 20) / (pass.weight_gradient ? tables + sums : tables);
}

/// The boxes of a pass, over all its groups.
template <class S, class Arch>
struct box_counts {
  /// A box holds a patch of `c_block` channels, and sums of `k_block`.
  [[gnu::noinline]] box_counts(const pass_counts<S, Arch>& n, index_t c_block, index_t k_block,
                               index_t max_positions, lanes_hold order = lanes_hold::channels,
                               bool pads_rows = false)
      : n_(&n), order_(order) {
    const pass_outline& pass = n.pass;
    const box_grid grid(stand_in_tensor<S>(pass, true), 1, [&](const box& b) {
      return b.positions() <= max_positions &&
             patch_for(b, c_block).size() + b.positions() * k_block <=
                 l2_elements<S, Arch>(&l2_shares::box);
    });
    largest = grid.largest();
    boxes = n.groups * as_count(grid.count());
    padded_cells = n.targets / as_count(largest.positions()) *
                   as_count(patch_for(largest, c_block).size() / c_block);
    products = n.groups * as_count(ceil_div(pass.size.batch, largest.batch.size()));
    for (std::size_t i = 0; i < 3; ++i) {
      const window_axis& axis = pass.win.axes[i];
      const interval cells = largest.cells[i];
      const double along = as_count(ceil_div(pass.target[i], cells.size()));
      const double each = as_count(phase_count(axis, pass.way, cells.size()));
      const bool padded = pads_rows && i == 2;
      const double border = padded ? 0 : border_targets(axis, pass.way);
      products *= std::min(as_count(pass.target[i]), along * each + border);
      phases *= each;
      taps *=
          std::min(as_count(axis.kernel) / each, as_count(padded ? axis.kernel : pass.source[i]));
    }
  }

  /// The setups of an engine that skips the padding, for one block of channels.
  double unpadded_setups() const { return 4 * (boxes + products); }

  /// Counts the copies that fill all patches so many `times`, with this many `channels` in each.
  [[gnu::noinline]] void add_patches(work_counts& w, index_t channels, double times) const {
    const pass_outline& pass = n_->pass;
    const patch_layout<S, Arch> layout = patch_for(largest, channels);
    volume<const S> from = stand_in_tensor<S>(pass, false);
    from.sizes[0] = largest.batch.size();
    from.sizes[1] = channels;
    times *= n_->targets / as_count(largest.positions()) * n_->in / as_count(channels);
    for (std::size_t i = 0; i < 3; ++i) {
      const patch_axis axis(pass.win.axes[i], pass.way, largest.cells[i], order_);
      from = from.cut(i + 2, 0, std::min(axis.length(), ceil_div(pass.source[i], axis.step())),
                      axis.step());
      times *= as_count(axis.segments());
    }
    add_copies(
        w, times, n_->lanes, from.sizes, from.strides,
        {layout.stride(0), layout.stride(1), layout.stride(2), layout.stride(3), layout.stride(4)});
  }

  /// The same for the copies between the targets and their sums, or the packed dy.
  [[gnu::noinline]] void add_targets(work_counts& w, index_t channels, double times) const {
    const pass_outline& pass = n_->pass;
    volume<const S> tensor = cut(stand_in_tensor<S>(pass, true), largest).cut(1, 0, channels);
    std::array<index_t, 5> sums =
        channels_last_volume<S>(nullptr, largest, channels, round_up(channels, n_->lanes)).strides;
    if (order_ == lanes_hold::width) {
      for (std::size_t i = 0; i < 3; ++i)
        tensor =
            cut(tensor, i + 2, phase_of(pass.win.axes[i], pass.way, largest.cells[i], 0).targets);
      const patch_layout<S, Arch> layout = patch_for(largest, channels);
      sums = {layout.stride(0), layout.stride(1), layout.stride(2), layout.stride(3), 1};
    }
    add_copies(w, times * n_->targets * n_->out / as_count(tensor.size()), n_->lanes, tensor.sizes,
               pass.weight_gradient ? tensor.strides : sums,
               pass.weight_gradient ? sums : tensor.strides);
  }

  box largest;
  double boxes;
  double padded_cells;  ///< of all patches
  /// Each set of targets that meets the padding alike is a product, with its own table of taps.
  double products;
  double phases = 1;  ///< of one box
  double taps = 1;    ///< of one product

 private:
  patch_layout<S, Arch> patch_for(const box& b, index_t channels) const {
    return {n_->pass.win, n_->pass.way, b, channels, order_};
  }

  const pass_counts<S, Arch>* n_;
  lanes_hold order_;
};

/// Counts the copies that pack the weights into panels of `width` target channels, or that store
/// their gradient from such panels.
template <class S, class Arch>
[[gnu::noinline]] void add_panel_copies(work_counts& w, const pass_counts<S, Arch>& n,
                                        index_t width) {
  const pass_outline& pass = n.pass;
  if (!pass.packs_weights && !pass.weight_gradient) return;
  volume<const S> weights = stand_in_weights<S>(pass);
  if (!n.forward()) {
    std::swap(weights.sizes[0], weights.sizes[1]);
    std::swap(weights.strides[0], weights.strides[1]);
  }
  weights.sizes[0] = std::min(width, pass.size.out);
  const volume<S> panel = tap_major_volume<S>(nullptr, weights, width);
  const double panels = n.groups * n.out / as_count(weights.sizes[0]);
  add_copies(w, panels, n.lanes, weights.sizes,
             pass.weight_gradient ? panel.strides : weights.strides,
             pass.weight_gradient ? weights.strides : panel.strides);
}

}  // namespace gradkern::detail
