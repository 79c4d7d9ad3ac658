// The direct engine's weight gradient: a GEMM whose rows are pairs of a tap and a channel of x,
// whose columns are channels of dy, and whose runs are rows of positions.
//
//     for each block of dw, and each chunk of boxes of dy      (one task)
//       for each box
//         pack the patch of x, and dy into panels
//         for each panel of dy's channels, and each tile of (tap, c)
//           partial[tap][c] += x[position + tap][c] * dy[position], over the box's positions
//
// Registers hold a tile of dw. L1 holds a stretch of one panel of dy. L2 holds the box's patch and
// panels, and the block's partial sum.
#pragma once

#include <algorithm>
#include <span>

#include "gradkern/cpu/blocks/patch.hpp"
#include "gradkern/cpu/conv/common/panels.hpp"
#include "gradkern/cpu/conv/direct/blocking.hpp"
#include "gradkern/cpu/conv/pass.hpp"
#include "gradkern/cpu/ukernels/gemm.hpp"

namespace gradkern::detail {

/// A block of dw is some channels of x by some channels of dy, with every tap.
template <class T, class Arch>
class direct_weight final : public weight_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;
  using blocking = direct_blocking<S, Arch>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;
  static constexpr index_t box_budget = l2_elements<S, Arch>(&l2_shares::box);
  static constexpr index_t min_halved_channels = 12;

 public:
  direct_weight(const conv_weight_problem<T>& p, const pass_setup<T>& setup)
      : p_(p), factors_(p, setup.prologue), width_(panel_width<S, Arch>(p.y_channels())) {
    const index_t taps = p.win.taps();
    const blocking sizes = blocking::for_weights(layer_size::of(p), taps);
    c_block_ = sizes.c_block;
    k_block_ = sizes.k_block;
    by_tap_ = blocking::multiplies_by_tap(c_block_);
    // Few channels of x make a block that threads cannot share, so its sum has shorter chunks.
    const bool one_block = p.groups == 1 && p.x_channels() < min_halved_channels;
    const index_t positions = p.dy.sizes[0] * p.dy.positions();
    boxes_ =
        box_grid(p.dy, one_block ? std::min<index_t>(positions / 256, 4) : 1, [&](const box& b) {
          return b.positions() <= blocking::max_weight_positions &&
                 patch_for(b).size() + b.positions() * k_block_ <= box_budget;
        });

    const box largest = boxes_.largest();
    this->set_chunks(boxes_.count(), one_block ? 1 : ceil_div(1024, largest.positions()));
    share_blocks(setup.threads);
    scratch_layout& layout = this->run_scratch;
    patch_ = layout.reserve<S>(patch_for(largest).size());
    panels_ = layout.reserve<S>(spread_pitch<S>(largest.positions() * width_) * k_block_ / width_);
    rows_ = layout.reserve<gemm_row>(taps * c_block_);
    runs_ = layout.reserve<gemm_run>(largest.positions());
    this->blocks = p.groups * k_blocks_ * c_blocks_;
    this->partial_size = taps * c_block_ * k_block_;
  }

  void sum(index_t block, index_t chunk, S* partial, scratch memory) const override {
    const auto [xs, ys, cs] = channels_of(block);
    const source_volume<T> x = factors_.x.channels(xs);
    std::fill_n(partial, this->partial_size, S{});
    const interval steps = this->steps_of(chunk);
    for (index_t step = steps.begin; step < steps.end; ++step) {
      const box b = boxes_[step];
      const patch<S> source = by_tap_ ? patch_for(b).fill(x, memory(patch_))
                                      : patch_for(b).fill_padded(x, memory(patch_));
      const panels dy = panels_of(cut(factors_.dy, b).channels(ys), b, memory);
      prefetcher ahead;
      if (step + 1 < boxes_.count()) {
        ahead.add_any(cells_read(x.raw, p_.win, direction::forward, boxes_[step + 1]));
        ahead.add_any(cut(p_.dy, boxes_[step + 1]).cut(1, ys));
        ahead.spread_over(gemm_tile_count<S, Arch>(p_.win.taps() * xs.size(), ys.size()) *
                          ceil_div(b.positions(), blocking::weight_terms));
      }
      const auto add = [&](const spatial<phase>& part) {
        multiply(part, b, source, x.raw.sizes[1], dy, partial, ahead, memory);
      };
      for_each_phase(p_.win, direction::forward, b.cells, [&](const spatial<phase>& whole) {
        if (!by_tap_) return add(whole);
        for_each_index(tap_counts(whole), [&](index_t d, index_t h, index_t w) {
          add({inside(whole, 0, d), inside(whole, 1, h), inside(whole, 2, w)});
        });
      });
    }
  }

  void store(index_t block, const S* total) const override {
    const auto [xs, ys, cs] = channels_of(block);
    const volume<T> dw = p_.dw.cut(0, ys).cut(1, cs);
    store_gradient<Arch>(tap_major_volume(total, dw, k_block_), dw, p_.accumulate);
  }

 private:
  /// A box of dy in panels that lie `pitch` apart. `cells` has the strides within one panel, and
  /// counts the channels of all of them.
  struct panels {
    volume<const S> cells;
    index_t pitch;
  };

  /// Halves the blocks until their tasks suit the threads. That leaves each sum as it is.
  void share_blocks(index_t threads) {
    for (;;) {
      k_blocks_ = ceil_div(p_.y_channels(), k_block_);
      c_blocks_ = ceil_div(p_.x_channels(), c_block_);
      if (balances(p_.groups * k_blocks_ * c_blocks_ * this->chunks, threads)) return;
      if (k_block_ % (2 * width_) == 0 && k_block_ > c_block_) {
        k_block_ /= 2;
      } else if (c_block_ >= min_halved_channels) {
        c_block_ = ceil_div(c_block_, 2);
      } else {
        return;
      }
    }
  }

  /// dy is packed even if it is channels-last when its positions lie far apart, since they would
  /// then fall in only a few sets of the L1 cache.
  bool reads_dy_in_place() const {
    return has_channel_vectors(factors_.dy, p_.y_channels(), lanes) &&
           std::abs(p_.dy.strides[4]) <= 4 * width_;
  }

  panels panels_of(const source_volume<T>& dy, const box& b, scratch memory) const {
    if (reads_dy_in_place()) return {as_accumulators(dy.raw), width_};
    const index_t pitch = spread_pitch<S>(b.positions() * width_);
    for (index_t k = 0; k < dy.raw.sizes[1]; k += width_) {
      const index_t columns = std::min(width_, dy.raw.sizes[1] - k);
      const volume<S> to =
          channels_last_volume(memory(panels_) + k / width_ * pitch, b, columns, width_);
      if (columns % lanes != 0) std::fill_n(to.data, b.positions() * width_, S{});
      dy.channels({k, k + columns}).template copy_to<Arch>(to);
    }
    return {channels_last_volume(memory(panels_), b, dy.raw.sizes[1], width_), pitch};
  }

  /// A block's channels of x, of dy, and of dw's axis 1.
  std::array<interval, 3> channels_of(index_t block) const {
    const index_t group = block / c_blocks_ / k_blocks_;
    const interval cs = piece(block % c_blocks_, c_block_, p_.x_channels());
    const interval ks = piece(block / c_blocks_ % k_blocks_, k_block_, p_.y_channels());
    return {in_group(group, p_.x_channels(), cs), in_group(group, p_.y_channels(), ks), cs};
  }

  patch_layout<S, Arch> patch_for(const box& b) const {
    // The kernel steps through positions, so a pitch that is a power of two would use only a few
    // cache sets. One more vector avoids that.
    const index_t pitch = c_block_ % (4 * lanes) == 0 ? c_block_ + lanes : c_block_;
    return {p_.win, direction::forward, b, pitch,
            blocking::patch_order(p_.x.strides[1] == 1, p_.x_channels())};
  }

  /// One tap of an axis, with the targets for which it falls inside x.
  phase inside(const spatial<phase>& whole, std::size_t axis, index_t tap) const {
    const phase one = whole[axis].with_taps({tap, tap + 1});
    return one.with_targets(
        steps_inside(one.source, one.source_per_target, one.targets.count, p_.x.sizes[axis + 2]));
  }

  /// Adds the products of the taps and positions of `part` to `partial`.
  void multiply(const spatial<phase>& part, const box& b, const patch<S>& x, index_t channels,
                const panels& dy, S* partial, prefetcher& ahead, scratch memory) const {
    if (product(target_counts(part)) == 0) return;
    gemm_row* rows_end = memory(rows_);
    for_each_index(tap_counts(part), [&](index_t d, index_t h, index_t w) {
      const index_t tap = tap_number(p_.win, part[0].taps[d], part[1].taps[h], part[2].taps[w]);
      const index_t offset = x.tap_offset(part, d, h, w);
      for (index_t c = 0; c < channels; ++c)
        *rows_end++ = {offset + c * x.cells.strides[1], (tap * channels + c) * k_block_};
    });
    const auto first = [&](std::size_t i) { return part[i].targets.first - b.cells[i].begin; };
    const spatial<index_t> step{x.target_step(part[0], 0), x.target_step(part[1], 1),
                                x.target_step(part[2], 2)};
    gemm_run* runs_end = memory(runs_);
    for_each_index({b.batch.size(), part[0].targets.count, part[1].targets.count},
                   [&](index_t n, index_t d, index_t h) {
                     *runs_end++ = {n * x.cells.strides[0] + d * step[0] + h * step[1],
                                    dy.cells.offset(n, 0, first(0) + d, first(1) + h, first(2))};
                   });
    const gemm_job<S> job{.a = x.cells.data,
                          .b = dy.cells.data,
                          .c = partial,
                          .runs = {memory(runs_), runs_end},
                          .length = part[2].targets.count,
                          .a_step = step[2],
                          .b_step = dy.cells.strides[4],
                          .adds_to_c = true,
                          .ahead = &ahead,
                          .max_terms = blocking::weight_terms};
    wide_gemm<S, Arch>({memory(rows_), rows_end}, dy.cells.sizes[1], width_)(job, dy.pitch);
  }

  const conv_weight_problem<T>& p_;
  weight_factors<T> factors_;
  index_t width_;
  bool by_tap_;
  index_t c_block_;
  index_t k_block_;
  index_t c_blocks_;
  index_t k_blocks_;
  box_grid boxes_;
  slot<S> patch_, panels_;
  slot<gemm_row> rows_;
  slot<gemm_run> runs_;
};

}  // namespace gradkern::detail
