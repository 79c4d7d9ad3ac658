// The weight gradient with width on the lanes: each weight is a dot product of two planes.
//
//     for each block of dw, and each chunk of boxes of dy      (one task)
//       for each box
//         pack x and dy as planes with the same row pitch, and zeros between the rows of dy
//         for each group, and each tile of (c, tap) by k
//           partial[tap][c][k] += dot(x[c] shifted by the tap, dy[k]), over the box's planes
//       repair the sums that are not finite
//
// Registers hold one vector of partial sums for each weight of the tile. L2 holds both packed
// boxes, which stream through L1.
#pragma once

#include <algorithm>

#include "gradkern/cpu/blocks/patch.hpp"
#include "gradkern/cpu/conv/common/panels.hpp"
#include "gradkern/cpu/conv/common/repair.hpp"
#include "gradkern/cpu/conv/pass.hpp"
#include "gradkern/cpu/conv/width_lanes/blocking.hpp"
#include "gradkern/cpu/ukernels/dot.hpp"

namespace gradkern::detail {

/// A block of dw is a few whole groups, or some channels of x in one group.
template <class T, class Arch>
class width_lanes_weight final : public weight_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;
  static constexpr index_t box_budget = l2_elements<S, Arch>(&l2_shares::box);

 public:
  width_lanes_weight(const conv_weight_problem<T>& p, const pass_setup<T>& setup)
      : p_(p), factors_(p, setup.prologue) {
    const bool transposes = p.x.strides[1] == 1 || p.dy.strides[1] == 1;
    c_block_ = std::min(p.x_channels(), width_lanes_blocking::weight_channels);
    c_blocks_ = ceil_div(p.x_channels(), c_block_);
    g_block_ = transposes && c_blocks_ == 1 ? width_lanes_blocking::transposed_groups(
                                                  p.groups, c_block_, p.y_channels(), lanes)
                                            : 1;
    // A lone block needs chunks for threads to share, each long enough to pay for its lane sums.
    const bool one_block = p.groups <= g_block_ && c_blocks_ == 1;
    const index_t positions = p.dy.sizes[0] * p.dy.positions();
    boxes_ = box_grid(p.dy, one_block ? std::min<index_t>(positions / (32 * lanes), 4) : 1,
                      [&](const box& b) {
                        const volume<S> dy = planes_for(nullptr, b);
                        return b.positions() <= width_lanes_blocking::weight_positions &&
                               patch_for(b).size() + dy.sizes[1] * dy.strides[1] <= box_budget;
                      });

    const box largest = boxes_.largest();
    const volume<S> dy = planes_for(nullptr, largest);
    scratch_layout& layout = this->run_scratch;
    patch_ = layout.reserve<S>(patch_for(largest).size());
    planes_ = layout.reserve<S>(dy.sizes[1] * dy.strides[1]);
    rows_ = layout.reserve<gemm_row>(p.win.taps() * c_block_);
    runs_ = layout.reserve<gemm_run>(dy.sizes[0] * dy.sizes[2]);
    this->blocks = ceil_div(p.groups, g_block_) * c_blocks_;
    this->partial_size = round_up(p.win.taps() * c_block_ * pitch(), lanes);
    this->set_chunks(boxes_.count(), 1);
  }

  void sum(index_t block, index_t chunk, S* partial, scratch memory) const override {
    const interval groups = groups_of(block);
    const interval cs = piece(block % c_blocks_, c_block_, p_.x_channels());
    const interval xs{groups.begin * p_.x_channels() + cs.begin,
                      (groups.end - 1) * p_.x_channels() + cs.end};
    const weight_block held = block_of(block);
    std::fill_n(partial, this->partial_size, S{});
    const interval steps = this->steps_of(chunk);
    for (index_t step = steps.begin; step < steps.end; ++step) {
      const box b = boxes_[step];
      const patch<S> x = patch_for(b).fill_padded(factors_.x.channels(xs), memory(patch_));
      const volume<S> dy = planes_for(memory(planes_), b);
      std::fill_n(dy.data, dy.sizes[1] * dy.strides[1], S{});
      cut(factors_.dy, b).channels(held.ks).template copy_to<Arch>(dy);
      for_each_phase(p_.win, direction::forward, b.cells, [&](const spatial<phase>& whole) {
        multiply(whole, x, dy, groups.size(), cs.size(), partial, memory);
      });
    }
    repair_non_finite<Arch>(p_, factors_, held,
                            tap_major_volume(partial, cut(p_.dw, held), pitch()),
                            this->partial_size, boxes_, steps);
  }

  void store(index_t block, const S* total) const override {
    const volume<T> dw = cut(p_.dw, block_of(block));
    store_gradient<Arch>(tap_major_volume(total, dw, pitch()), dw, p_.accumulate);
  }

 private:
  index_t pitch() const { return g_block_ * p_.y_channels(); }
  interval groups_of(index_t block) const { return piece(block / c_blocks_, g_block_, p_.groups); }

  weight_block block_of(index_t block) const {
    const interval groups = groups_of(block);
    return {{groups.begin * p_.y_channels(), groups.end * p_.y_channels()},
            piece(block % c_blocks_, c_block_, p_.x_channels())};
  }

  patch_layout<S, Arch> patch_for(const box& b) const {
    return {p_.win, direction::forward, b, g_block_ * c_block_, lanes_hold::width};
  }

  /// Views `data` as a box of dy with the row pitch of x's patch, so that a whole plane is one dot
  /// product.
  volume<S> planes_for(S* data, const box& b) const {
    const index_t row = patch_for(b).stride(3);
    const index_t depth = b.cells[0].size();
    const index_t plane = round_up((b.cells[1].size() - 1) * row + b.cells[2].size(), lanes);
    return {data,
            {b.batch.size(), pitch(), depth, b.cells[1].size(), b.cells[2].size()},
            {depth * plane, (b.batch.size() * depth * plane / lanes | 1) * lanes, plane, row, 1}};
  }

  void multiply(const spatial<phase>& whole, const patch<S>& x, const volume<S>& dy, index_t groups,
                index_t channels, S* partial, scratch memory) const {
    // Taps come innermost, so that the rows of a tile share cache lines.
    gemm_row* rows_end = memory(rows_);
    for (index_t c = 0; c < channels; ++c) {
      for_each_index(tap_counts(whole), [&](index_t d, index_t h, index_t w) {
        *rows_end++ = {x.tap_offset(whole, d, h, w) + c * x.cells.strides[1],
                       (tap_number(p_.win, d, h, w) * channels + c) * pitch()};
      });
    }
    gemm_run* runs_end = memory(runs_);
    for_each_index({1, dy.sizes[0], dy.sizes[2]}, [&](index_t, index_t n, index_t d) {
      *runs_end++ = {x.cells.offset(n, 0, d, 0, 0), dy.offset(n, 0, d, 0, 0)};
    });
    const index_t out = p_.y_channels();
    for (index_t g = 0; g < groups; ++g) {
      dot_products<Arch>(gemm_job<S>{.a = &x.cells(0, g * c_block_, 0, 0, 0),
                                     .b = &dy(0, g * out, 0, 0, 0),
                                     .c = partial + g * out,
                                     .runs = {memory(runs_), runs_end},
                                     .length = dy.strides[2],
                                     .a_step = 1,
                                     .b_step = dy.strides[1]},
                         {memory(rows_), rows_end}, out);
    }
  }

  const conv_weight_problem<T>& p_;
  weight_factors<T> factors_;
  index_t c_block_;
  index_t c_blocks_;
  index_t g_block_;
  box_grid boxes_;
  slot<S> patch_, planes_;
  slot<gemm_row> rows_;
  slot<gemm_run> runs_;
};

}  // namespace gradkern::detail
