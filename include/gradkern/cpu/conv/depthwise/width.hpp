// Depthwise convolution with width on the lanes, and taps that slide down the height.
//
//     for each box of targets, and each block of channels      (one task)
//       for each patch of a few channels
//         pack it as planes, with zeros for the padding
//         for each channel and plane, each band of rows, and each vector of a row
//           sums[band] = bias + patch[band + tap] * weight[tap], over the taps
//           apply the epilogue, and store the band
//
// Registers hold one vector from each row of a band, and a run of broadcast weights. A tap along
// the width is an unaligned load. L1 holds the rows under a band, and L2 the patch. The weight
// gradient holds a band of dy instead, and keeps a vector of sums for each tap, whose lanes it adds
// at the end of a chunk.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/common/panels.hpp"
#include "gradkern/cpu/conv/common/repair.hpp"
#include "gradkern/cpu/conv/depthwise/planes.hpp"

namespace gradkern::detail {

/// Views `data`, in the order [channel][tap], as a volume with the sizes of `like`.
template <class S, class T>
volume<S> channel_major_volume(S* data, const volume<T>& like) {
  volume<S> weights = tap_major_volume(data, like, 1);
  weights.strides[0] = like.positions();
  return weights;
}

/// The packed weights are [channel][tap].
template <class T, class Arch>
class depthwise_width_data final : public data_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;

 public:
  depthwise_width_data(const conv_data_problem<T>& p, const pass_setup<T>& setup)
      : p_(p),
        hook_(setup.epilogue),
        planes_(p.win, p.way, {p.source, setup.prologue}, p.target, 1, this->run_scratch) {
    index_t most = ceil_div(p.groups, min_boxes(setup.threads, planes_.boxes.count()));
    if (setup.revisits_targets) {
      constexpr index_t budget = l2_elements<T, Arch>(&l2_shares::box);
      most = std::min(most, budget / planes_.boxes.largest().positions());
    }
    c_block_ = even_piece(p.groups, most, planes_.patch_channels);
    c_blocks_ = ceil_div(p.groups, c_block_);
    this->pack_tasks = 1;
    this->packed_size = p.weights.size();
    this->tasks = planes_.boxes.count() * c_blocks_;
  }

  void pack(index_t /*task*/, S* packed, scratch /*memory*/) const override {
    copy_block<Arch>(p_.weights, channel_major_volume(packed, p_.weights));
  }

  void run(index_t task, const S* packed, scratch memory) const override {
    const box b = planes_.boxes[task / c_blocks_];
    const interval all = piece(task % c_blocks_, c_block_, p_.groups);
    for (index_t c = all.begin; c < all.end; c += planes_.patch_channels) {
      const interval cs = intersect({c, c + planes_.patch_channels}, all);
      const patch<S> source = planes_.fill(b, cs, c == all.begin, memory);
      const auto out = epilogue_of<Arch>(p_, b.batch, cs, hook_);
      planes_.for_each_part(b, [&](const spatial<phase>& part) {
        const auto slide_into = [&](const auto& written, const output_op<S>& op) {
          planes_.for_each_plane(part, source, written, memory,
                                 [&](index_t i, const slide_line& line, const S* from, auto* to) {
                                   const index_t channel = cs.begin + i;
                                   const S bias = out.bias(i);
                                   slide<T, Arch, lanes_hold::width>::data(
                                       line, from, packed + channel * p_.win.taps(), &bias, to, op);
                                 });
        };
        const volume<T> target = outputs_of(out.target(b.cells), b, part);
        if (target.strides[4] == 1 && hook_ == nullptr) return slide_into(target, out.op());
        // A copy is fastest when it leaves the values as they are. So the kernel applies the
        // epilogue, unless that has a hook, or needs the old values, which only the copy sees.
        const volume<S> staged = planes_.staged(target.sizes, memory);
        const bool late = hook_ != nullptr || out.op().accumulate;
        slide_into(staged, late ? output_op<S>() : out.op());
        late ? out.store(staged, targets_of(part), gaps_of(p_.target))
             : out.end_staging(staged, target, gaps_of(p_.target));
      });
    }
  }

  void for_each_region(index_t task, region_visitor visit) const override {
    visit({planes_.boxes[task / c_blocks_], piece(task % c_blocks_, c_block_, p_.groups)});
  }

 private:
  const conv_data_problem<T>& p_;
  const epilogue_hook<S>* hook_;
  depthwise_planes<T, Arch> planes_;
  index_t c_block_;
  index_t c_blocks_;
};

/// A block of dw is the channels of one patch, and a chunk is a few boxes of dy.
template <class T, class Arch>
class depthwise_width_weight final : public weight_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;

 public:
  depthwise_width_weight(const conv_weight_problem<T>& p, const pass_setup<T>& setup)
      : p_(p),
        factors_(p, setup.prologue),
        planes_(p.win, direction::forward, factors_.x, p.dy, lanes, this->run_scratch),
        sums_(
            this->run_scratch.template reserve<S>(planes_.patch_channels * p.win.taps() * lanes)) {
    this->blocks = ceil_div(p.groups, planes_.patch_channels);
    this->partial_size = round_up(planes_.patch_channels * p.win.taps(), lanes);
    this->set_chunks(planes_.boxes.count(), ceil_div(16384, planes_.boxes.largest().positions()));
  }

  void sum(index_t block, index_t chunk, S* partial, scratch memory) const override {
    const interval cs = piece(block, planes_.patch_channels, p_.groups);
    const index_t taps = p_.win.taps();
    S* sums = memory(sums_);  // [channel][tap][lane]
    std::fill_n(sums, cs.size() * taps * lanes, S{});
    const interval steps = this->steps_of(chunk);
    for (index_t step = steps.begin; step < steps.end; ++step) {
      const box b = planes_.boxes[step];
      const bool new_shape = step == steps.begin || b.cells != planes_.boxes[step - 1].cells;
      const patch<S> x = planes_.fill(b, cs, new_shape, memory);
      const source_volume<T> dy = cut(factors_.dy, b).channels(cs);
      const auto slide_over = [&](const auto& factors) {
        planes_.for_each_part(b, [&](const spatial<phase>& part) {
          planes_.for_each_plane(
              part, x, outputs_of(factors, b, part), memory,
              [&](index_t c, const slide_line& line, const S* from, const auto* factor) {
                slide<T, Arch, lanes_hold::width>::weight_gradient(line, from, factor,
                                                                   sums + c * taps * lanes);
              });
        });
      };
      if (dy.raw.strides[4] == 1 && dy.prologue == nullptr) {
        slide_over(dy.raw);
      } else {
        const volume<S> staged = planes_.staged(dy.raw.sizes, memory);
        dy.template copy_to<Arch>(staged);
        slide_over(volume<const S>(staged));
      }
    }
    std::fill_n(partial, this->partial_size, S{});
    for (index_t i = 0; i < cs.size() * taps; ++i)
      partial[i] = sum_lanes(simd<S, Arch>::load(sums + i * lanes));
    repair_non_finite<Arch>(p_, factors_, {cs, {0, 1}},
                            channel_major_volume(partial, p_.dw.cut(0, cs)), this->partial_size,
                            planes_.boxes, steps);
  }

  void store(index_t block, const S* total) const override {
    const interval cs = piece(block, planes_.patch_channels, p_.groups);
    store_gradient<Arch>(channel_major_volume(total, p_.dw.cut(0, cs)), p_.dw.cut(0, cs),
                         p_.accumulate);
  }

 private:
  const conv_weight_problem<T>& p_;
  weight_factors<T> factors_;
  depthwise_planes<T, Arch> planes_;
  slot<S> sums_;
};

}  // namespace gradkern::detail
