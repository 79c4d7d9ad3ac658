// The data pass with width on the lanes: a GEMM whose rows are target channels, whose columns run
// through a whole plane, and whose runs are taps.
//
//     for each box of targets, and each block of groups      (one task)
//       for each block of source channels
//         pack the box's patch as planes, with zeros for the padding
//         for each phase, group and plane, and each tile of (k, vectors of positions)
//           sums[k][position] += weights[tap][c][k] * patch[c][position + tap], over taps and c
//       apply the epilogue
//
// Registers hold a few target channels by a few vectors of positions, and the weights are
// broadcast. L1 holds the rows of the patch under a tile, and L2 the patch and the sums.
#pragma once

#include <algorithm>
#include <span>

#include "gradkern/cpu/conv/common/panels.hpp"
#include "gradkern/cpu/conv/common/tables.hpp"
#include "gradkern/cpu/conv/pass.hpp"
#include "gradkern/cpu/conv/width_lanes/blocking.hpp"
#include "gradkern/cpu/ukernels/gemm.hpp"

namespace gradkern::detail {

/// The sums of a plane have the same row pitch as the patch. A tap is then one offset for the whole
/// plane, so vectors run across the ends of rows and stay full. The lanes that fall between two
/// rows are computed and dropped.
template <class T, class Arch>
class width_lanes_data final : public data_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;
  using traits = arch_traits<Arch>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;
  static constexpr index_t box_budget = l2_elements<S, Arch>(&l2_shares::box);

 public:
  width_lanes_data(const conv_data_problem<T>& p, const pass_setup<T>& setup)
      : p_(p),
        source_{p.source, setup.prologue},
        hook_(setup.epilogue),
        panels_(p, p.target_channels()) {
    const bool transposes = p.source.strides[1] == 1 || p.target.strides[1] == 1;
    c_block_ = std::min(even_piece(p.source_channels(), width_lanes_blocking::data_channels, lanes),
                        p.source_channels());
    g_block_ = transposes && c_block_ == p.source_channels()
                   ? width_lanes_blocking::transposed_groups(p.groups, c_block_,
                                                             p.target_channels(), lanes)
                   : 1;
    g_blocks_ = ceil_div(p.groups, g_block_);
    boxes_ = box_grid(p.target, 1, [&](const box& b) {
      const index_t cells = patch_for(b).size();
      // The first test keeps the size of the sums from overflowing.
      return std::max(cells, b.positions()) <= box_budget && cells + staged_size(b) <= box_budget;
    });
    boxes_.share_among(setup.threads, g_blocks_);

    scratch_layout& layout = this->run_scratch;
    patch_ = layout.reserve<S>(patch_for(boxes_.largest()).size());
    staged_ = layout.reserve<S>(staged_size(boxes_.largest()));
    bias_ = layout.reserve<S>(g_block_ * p.target_channels());
    rows_ = layout.reserve<gemm_row>(p.target_channels());
    runs_ = layout.reserve<gemm_run>(p.win.taps() * gemm_job<S>::short_run);
    this->packed_size = panels_.size();
    this->pack_tasks = panels_.count;
    this->tasks = boxes_.count() * g_blocks_;
  }

  void pack(index_t task, S* packed, scratch /*memory*/) const override {
    panels_.pack<Arch>(p_, task, packed);
  }

  void run(index_t task, const S* packed, scratch memory) const override {
    const box b = boxes_[task / g_blocks_];
    const interval groups = piece(task % g_blocks_, g_block_, p_.groups);
    const index_t in = p_.source_channels();
    const interval channels = channels_of(groups);
    const patch_layout<S, Arch> shape = patch_for(b);
    const auto out = epilogue_of<Arch>(p_, b.batch, channels, hook_);
    out.copy_bias(memory(bias_), channels.size());

    for (index_t c = 0; c < in; c += c_block_) {
      const interval cs = intersect({c, c + c_block_}, {0, in});
      const interval read{groups.begin * in + cs.begin, (groups.end - 1) * in + cs.end};
      const patch<S> source = shape.fill_padded(source_.channels(read), memory(patch_));
      S* staged = memory(staged_);
      for_each_phase(p_.win, p_.way, b.cells, [&](const spatial<phase>& part) {
        const volume<S> sums = sums_for(staged, b, target_counts(part), shape.stride(3));
        staged += sums.strides[1] * sums.sizes[1];
        if (c == 0 && out.has_bias()) start_from_bias(sums, channels.size(), memory(bias_));
        multiply(part, source, groups, cs, packed, sums, memory);
        if (cs.end < in) return;
        out.store(sums.cut(1, 0, channels.size()), targets_of(part), gaps_of(p_.target));
      });
    }
  }

  void for_each_region(index_t task, region_visitor visit) const override {
    visit({boxes_[task / g_blocks_], channels_of(piece(task % g_blocks_, g_block_, p_.groups))});
  }

 private:
  interval channels_of(interval groups) const {
    return {groups.begin * p_.target_channels(), groups.end * p_.target_channels()};
  }

  patch_layout<S, Arch> patch_for(const box& b) const {
    return {p_.win, p_.way, b, g_block_ * c_block_, lanes_hold::width};
  }

  /// Views `data` as the sums of one phase, which has `counts` targets and rows `pitch` apart.
  /// Channels lie an odd number of vectors apart, so that they fall in different cache sets.
  volume<S> sums_for(S* data, const box& b, const spatial<index_t>& counts, index_t pitch) const {
    const index_t plane = round_up((counts[1] - 1) * pitch + counts[2], lanes);
    const index_t channel = (b.batch.size() * counts[0] * plane / lanes | 1) * lanes;
    return {data,
            {b.batch.size(), g_block_ * p_.target_channels(), counts[0], counts[1], counts[2]},
            {counts[0] * plane, channel, plane, pitch, 1}};
  }

  /// The elements that the sums of all phases need. The first phase of an axis is its longest.
  index_t staged_size(const box& b) const {
    spatial<index_t> counts{};
    index_t phases = 1;
    for (std::size_t i = 0; i < 3; ++i) {
      phases *= phase_count(p_.win.axes[i], p_.way, b.cells[i].size());
      counts[i] =
          ceil_div(b.cells[i].size(), p_.way == direction::forward ? 1 : p_.win.axes[i].stride);
    }
    const volume<S> sums = sums_for(nullptr, b, counts, patch_for(b).stride(3));
    return phases * sums.sizes[1] * sums.strides[1];
  }

  static void start_from_bias(const volume<S>& sums, index_t channels, const S* bias) {
    for (index_t k = 0; k < channels; ++k) {
      std::fill_n(sums.data + k * sums.strides[1], sums.strides[1], bias[k]);
    }
  }

  /// Adds source channels `cs` of `groups` to the sums of one phase.
  void multiply(const spatial<phase>& part, const patch<S>& source, interval groups, interval cs,
                const S* packed, const volume<S>& sums, scratch memory) const {
    const index_t out = p_.target_channels();
    const auto taps = list_taps(p_.win, part, source, panels_.tap_pitch, memory(runs_));
    for (gemm_run& run : taps) std::swap(run.a, run.b);  // here the weights are A
    const std::span<gemm_row> rows(memory(rows_), static_cast<std::size_t>(out));
    for (index_t k = 0; k < out; ++k) rows[static_cast<std::size_t>(k)] = {k, k * sums.strides[1]};

    const index_t columns = sums.strides[2];
    const index_t width = even_piece(columns, traits::widest_tile(out) * lanes, lanes);
    const wide_gemm<S, Arch> product(rows, columns, width);
    gemm_job<S> job{.a = nullptr,
                    .b = nullptr,
                    .c = nullptr,
                    .runs = {},
                    .length = cs.size(),
                    .a_step = out,
                    .b_step = source.cells.strides[1],
                    .adds_to_c = cs.begin > 0 || p_.bias != nullptr};
    job.set_runs(taps);
    for_each_index({groups.size(), sums.sizes[0], sums.sizes[2]},
                   [&](index_t g, index_t n, index_t d) {
                     job.a = packed + panels_.offset(groups.begin + g, 0) + cs.begin * out;
                     job.b = &source.cells(n, g * c_block_, d, 0, 0);
                     job.c = &sums(n, g * out, d, 0, 0);
                     product(job, width);
                   });
  }

  const conv_data_problem<T>& p_;
  source_volume<T> source_;
  const epilogue_hook<S>* hook_;
  panel_layout panels_;
  index_t c_block_;
  index_t g_block_;
  index_t g_blocks_;
  box_grid boxes_;
  slot<S> patch_, staged_, bias_;
  slot<gemm_row> rows_;
  slot<gemm_run> runs_;
};

}  // namespace gradkern::detail
