// The direct engine's data pass: a GEMM whose rows are positions, whose columns are target
// channels, and whose runs are taps.
//
//     for each box of targets, group, and block of target channels      (one task)
//       for each block of source channels
//         pack the box's patch, unless the source can be read in place
//         for each set of targets that meet the padding alike
//           for each panel of target channels, and each tile of positions
//             sums += source[position + tap][c] * panel[tap][c], over taps and c
//       apply the epilogue
//
// Registers hold a tile of positions by channel vectors. L1 holds the source cells under that tile.
// L2 holds the patch, the box's sums and the current panel, and all of a group's weights if they
// are small. Taps that fall in the padding are left out of the table, and cost nothing. But
// where that would leave sets of a few targets, the patch has zeros at the ends of its rows
// instead.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/common/panels.hpp"
#include "gradkern/cpu/conv/common/tables.hpp"
#include "gradkern/cpu/conv/direct/blocking.hpp"
#include "gradkern/cpu/conv/pass.hpp"
#include "gradkern/cpu/ukernels/gemm.hpp"

namespace gradkern::detail {

/// Channels-last tensors are read and written in place. Any other source passes through a packed
/// patch, and any other target through a staged box of sums.
template <class T, class Arch>
class direct_data final : public data_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;
  using blocking = direct_blocking<S, Arch>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;
  static constexpr index_t box_budget = l2_elements<S, Arch>(&l2_shares::box);
  static constexpr index_t large_box_budget = l2_elements<S, Arch>(&l2_shares::box_beside_streamed);

 public:
  direct_data(const conv_data_problem<T>& p, const pass_setup<T>& setup)
      : p_(p),
        source_{p.source, setup.prologue},
        hook_(setup.epilogue),
        threads_(setup.threads),
        pads_rows_(setup.choice.pads_rows),
        panels_(p, panel_width<S, Arch>(p.target_channels())) {
    const index_t taps = p.win.taps();
    const auto [c_block, k_block, cached] =
        blocking::for_data(layer_size::of(p), taps, reads_in_place());
    c_block_ = c_block;
    k_block_ = k_block;
    const index_t budget = cached ? box_budget : large_box_budget;
    k_blocks_ = ceil_div(p.target_channels(), k_block_);
    boxes_ = box_grid(p.target, 1, [&](const box& b) {
      return b.positions() <= blocking::max_data_positions &&
             patch_for(b).size() + b.positions() * k_block_ <= budget;
    });
    boxes_.share_among(setup.threads, p.groups * k_blocks_,
                       samples_for_tile(p.win, p.way, p.target.extent()));

    const box largest = boxes_.largest();
    scratch_layout& layout = this->run_scratch;
    patch_ = layout.reserve<S>(reads_in_place() ? 0 : patch_for(largest).size());
    staged_ = layout.reserve<S>(writes_in_place() ? 0 : largest.positions() * k_block_);
    bias_ = layout.reserve<S>(k_block_);
    rows_ = layout.reserve<gemm_row>(largest.positions());
    runs_ = layout.reserve<gemm_run>(taps * gemm_job<S>::short_run);
    this->packed_size = panels_.size();
    this->pack_tasks = panels_.count;
    this->tasks = boxes_.count() * p.groups * k_blocks_;
  }

  void pack(index_t task, S* packed, scratch /*memory*/) const override {
    panels_.pack<Arch>(p_, task, packed);
  }

  void run(index_t task, const S* packed, scratch memory) const override {
    const task_range here = decode(task);
    const index_t group = here.group;
    const box& b = here.targets;
    const interval ks = here.channels;
    const interval channels = in_group(group, p_.target_channels(), ks);
    const auto out = epilogue_of<Arch>(p_, b.batch, channels, hook_);
    const volume<T> target = out.target(b.cells);
    const bool in_place = writes_in_place();
    const volume<S> sums = in_place ? as_accumulators(target)
                                    : channels_last_volume(memory(staged_), b, ks.size(), k_block_);
    out.copy_bias(memory(bias_), k_block_);

    const index_t c_blocks = std::max<index_t>(ceil_div(p_.source_channels(), c_block_), 1);
    prefetcher ahead;
    if (!in_place) ahead.add_any(target);
    if (runs_next(task, this->tasks, threads_)) queue_prefetch(decode(task + 1), ahead);
    ahead.spread_over(c_blocks * gemm_tile_count<S, Arch>(b.positions(), ks.size()),
                      prefetcher::long_burst);

    for (index_t block = 0; block < c_blocks; ++block) {
      const interval cs = piece(block, c_block_, p_.source_channels());
      const patch<S> source = source_patch(b, in_group(group, p_.source_channels(), cs), memory);
      const bool done = block + 1 == c_blocks;
      const gemm_job<S> job{
          .a = source.cells.data,
          .b = packed + panels_.offset(group, ks.begin) + cs.begin * panels_.width,
          .c = sums.data,
          .runs = {},
          .length = cs.size(),
          .a_step = source.cells.strides[1],
          .b_step = panels_.width,
          .bias = done && out.has_bias() ? memory(bias_) : nullptr,
          .adds_to_c = block > 0 || (in_place && out.op().accumulate),
          .output = done && in_place ? out.op() : output_op<S>(),
          .ahead = &ahead};
      for_each_unpadded_phase(
          p_.win, p_.way, b.cells, p_.source.extent(), pads_rows_, [&](const auto& part) {
            gemm_job<S> product = job;
            product.set_runs(list_taps(p_.win, part, source, panels_.tap_pitch, memory(runs_)));
            wide_gemm<S, Arch>(list_targets(part, b, source, sums, memory(rows_)), ks.size(),
                               panels_.width)(product, panels_.panel_pitch);
          });
    }
    if (!in_place) out.store(sums, b);
  }

  void for_each_region(index_t task, region_visitor visit) const override {
    const task_range here = decode(task);
    visit({here.targets, in_group(here.group, p_.target_channels(), here.channels)});
  }

 private:
  struct task_range {
    index_t group;
    box targets;
    interval channels;  // within the group
  };

  bool reads_in_place() const {
    return std::is_same_v<T, S> && !pads_rows_ && source_.prologue == nullptr &&
           p_.source.size() > 0 &&
           blocking::source_suits_kernel(p_.source.strides[1] == 1, p_.source_channels());
  }
  bool writes_in_place() const {
    return has_channel_vectors(p_.target, p_.target_channels(), lanes);
  }

  task_range decode(index_t task) const {
    return {task / k_blocks_ % p_.groups, boxes_[task / k_blocks_ / p_.groups],
            piece(task % k_blocks_, k_block_, p_.target_channels())};
  }

  /// Queues what the next task will read and write. Only a box's first task finds its source cold.
  void queue_prefetch(const task_range& next, prefetcher& ahead) const {
    const index_t in = p_.source_channels();
    if (next.channels.begin == 0) {
      ahead.add_any(
          cells_read(p_.source.cut(1, next.group * in, in), p_.win, p_.way, next.targets));
    }
    if (writes_in_place()) {
      ahead.add_any(cut(p_.target, next.targets)
                        .cut(1, in_group(next.group, p_.target_channels(), next.channels)));
    }
  }

  patch_layout<S, Arch> patch_for(const box& b) const {
    return {p_.win, p_.way, b, c_block_,
            blocking::patch_order(p_.source.strides[1] == 1, p_.source_channels())};
  }

  patch<S> source_patch(const box& b, interval channels, scratch memory) const {
    const source_volume<T> source = source_.channels(channels);
    if (reads_in_place()) return {{}, as_accumulators(source.raw).cut(0, b.batch)};
    return pads_rows_ ? patch_for(b).fill_padded(source, memory(patch_))
                      : patch_for(b).fill(source, memory(patch_));
  }

  const conv_data_problem<T>& p_;
  source_volume<T> source_;
  const epilogue_hook<S>* hook_;
  index_t threads_;
  bool pads_rows_;
  panel_layout panels_;
  index_t c_block_;
  index_t k_block_;
  index_t k_blocks_;
  box_grid boxes_;
  slot<S> patch_, staged_, bias_;
  slot<gemm_row> rows_;
  slot<gemm_run> runs_;
};

}  // namespace gradkern::detail
