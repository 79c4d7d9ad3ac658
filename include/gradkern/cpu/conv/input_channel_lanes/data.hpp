// The data pass with source channels on the lanes: each result is a dot product over channels.
//
//     for each box of targets, and each group      (one task)
//       start the sums from the bias
//       for each block of source channels
//         pack the box's patch, unless the source is channels-last
//         for each set of targets that meet the padding alike, and each tile of (position, k)
//           sums[position][k] += dot(source[position + tap], weights[tap][k]), over taps
//       apply the epilogue
//
// Registers hold one vector of partial sums for each element of the tile, and its lanes are added
// after the last tap. The few weights stay in L1 or L2, and the patch in L2.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/common/panels.hpp"
#include "gradkern/cpu/conv/common/tables.hpp"
#include "gradkern/cpu/conv/pass.hpp"
#include "gradkern/cpu/ukernels/dot.hpp"

namespace gradkern::detail {

/// The source channels that one product sums over, and the targets in a box.
inline constexpr index_t max_dot_channels = 128;
inline constexpr index_t max_dot_positions = 8192;

/// The packed weights are [group][tap][target channel][source channel], with the source channels
/// padded with zeros to whole vectors.
template <class T, class Arch>
class input_channel_lanes_data final : public data_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;
  static constexpr index_t box_budget = l2_elements<S, Arch>(&l2_shares::box);

 public:
  input_channel_lanes_data(const conv_data_problem<T>& p, const pass_setup<T>& setup)
      : p_(p),
        source_{p.source, setup.prologue},
        hook_(setup.epilogue),
        pitch_(round_up(p.source_channels(), lanes)),
        tap_pitch_(p.target_channels() * pitch_),
        c_block_(even_piece(p.source_channels(), max_dot_channels, lanes)),
        boxes_(p.target, 1, [&](const box& b) {
          return b.positions() <= max_dot_positions && patch_for(b).size() <= box_budget;
        }) {
    boxes_.share_among(setup.threads, p.groups, samples_for_tile(p.win, p.way, p.target.extent()));
    const box largest = boxes_.largest();
    scratch_layout& layout = this->run_scratch;
    patch_ = layout.reserve<S>(reads_in_place() ? 0 : patch_for(largest).size());
    staged_ = layout.reserve<S>(largest.positions() * p.target_channels());
    rows_ = layout.reserve<gemm_row>(largest.positions());
    runs_ = layout.reserve<gemm_run>(p.win.taps());
    this->packed_size = p.groups * p.win.taps() * tap_pitch_;
    this->pack_tasks = p.groups;
    this->tasks = boxes_.count() * p.groups;
  }

  void pack(index_t group, S* packed, scratch /*memory*/) const override {
    volume<const T> weights = group_weights(p_, group);
    std::swap(weights.sizes[0], weights.sizes[1]);
    std::swap(weights.strides[0], weights.strides[1]);
    S* to = packed + group * p_.win.taps() * tap_pitch_;
    std::fill_n(to, p_.win.taps() * tap_pitch_, S{});
    copy_block<Arch>(weights, tap_major_volume(to, weights, pitch_));
  }

  void run(index_t task, const S* packed, scratch memory) const override {
    const index_t group = task % p_.groups;
    const box b = boxes_[task / p_.groups];
    const index_t columns = p_.target_channels();
    const interval channels = in_group(group, columns, {0, columns});
    const volume<S> sums = channels_last_volume(memory(staged_), b, columns, columns);
    const auto out = epilogue_of<Arch>(p_, b.batch, channels, hook_);
    out.copy_bias(sums.data, out.has_bias() ? columns : b.positions() * columns);
    // Repeat the first position's biases over the box, doubling the filled part each time.
    for (index_t done = columns, all = b.positions() * columns; out.has_bias() && done < all;
         done *= 2) {
      std::copy_n(sums.data, std::min(done, all - done), sums.data + done);
    }

    for (index_t c = 0; c < p_.source_channels(); c += c_block_) {
      const interval cs = intersect({c, c + c_block_}, {0, p_.source_channels()});
      const source_volume<T> from = source_.channels(in_group(group, p_.source_channels(), cs));
      const patch<S> source = reads_in_place()
                                  ? patch<S>{{}, as_accumulators(from.raw).cut(0, b.batch)}
                                  : patch_for(b).fill(from, memory(patch_));
      for_each_unpadded_phase(
          p_.win, p_.way, b.cells, p_.source.extent(), false, [&](const auto& part) {
            dot_products<Arch>(
                gemm_job<S>{.a = source.cells.data,
                            .b = packed + group * p_.win.taps() * tap_pitch_ + c,
                            .c = sums.data,
                            .runs = list_taps(p_.win, part, source, tap_pitch_, memory(runs_)),
                            .length = cs.size(),
                            .a_step = 1,
                            .b_step = pitch_},
                list_targets(part, b, source, sums, memory(rows_)), columns);
          });
    }
    out.store(sums, b);
  }

  void for_each_region(index_t task, region_visitor visit) const override {
    const index_t columns = p_.target_channels();
    visit({boxes_[task / p_.groups], in_group(task % p_.groups, columns, {0, columns})});
  }

 private:
  bool reads_in_place() const { return has_channel_vectors(source_, lanes, lanes); }

  patch_layout<S, Arch> patch_for(const box& b) const {
    return {p_.win, p_.way, b, c_block_, lanes_hold::channels};
  }

  const conv_data_problem<T>& p_;
  source_volume<T> source_;
  const epilogue_hook<S>* hook_;
  index_t pitch_;  // of one target channel's weights
  index_t tap_pitch_;
  index_t c_block_;
  box_grid boxes_;
  slot<S> patch_, staged_;
  slot<gemm_row> rows_;
  slot<gemm_run> runs_;
};

}  // namespace gradkern::detail
