// Depthwise convolution with channels on the lanes, and taps that slide along the width.
//
//     for each box of targets, and each block of channels      (one task)
//       pack the source and stage the target, unless they are channels-last
//       for each strip of rows, and each vector of channels
//         slide the taps along each row of the strip, and apply the epilogue
//
// Registers hold the weights for a whole strip, and L1 the source rows that the next row of outputs
// reads again. A kernel's loads have one constant stride, which the hardware prefetches, and 5x5
// and 7x7 kernels also prefetch the next strip. The weight gradient walks the same strips, with a
// vector of sums for each tap in place of its weight.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/common/panels.hpp"
#include "gradkern/cpu/conv/common/repair.hpp"
#include "gradkern/cpu/conv/depthwise/rows.hpp"

namespace gradkern::detail {

/// The packed weights are [tap][channel].
template <class T, class Arch>
class depthwise_channels_data final : public data_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;

 public:
  depthwise_channels_data(const conv_data_problem<T>& p, const pass_setup<T>& setup)
      : p_(p),
        hook_(setup.epilogue),
        tap_pitch_(spread_pitch<S>(p.groups)),
        rows_(p.win, p.way, {p.source, setup.prologue}, {p.target},
              p.accumulate || hook_ != nullptr),
        bias_(this->run_scratch.template reserve<S>(rows_.pitch)) {
    rows_.boxes.cut_between_rows(min_boxes(setup.threads, rows_.blocks));
    if (setup.revisits_targets)
      rows_.boxes.cut_between_rows(p.target.size() / rows_.blocks /
                                   l2_elements<T, Arch>(&l2_shares::box));
    rows_.reserve(false, tap_pitch_, this->run_scratch);
    this->pack_tasks = 1;
    this->packed_size = tap_pitch_ * p.win.taps();
    this->tasks = rows_.boxes.count() * rows_.blocks;
  }

  void pack(index_t /*task*/, S* packed, scratch /*memory*/) const override {
    if (p_.groups < simd<S, Arch>::lanes) std::fill_n(packed, this->packed_size, S{});
    copy_block<Arch>(p_.weights, tap_major_volume(packed, p_.weights, tap_pitch_));
  }

  void run(index_t task, const S* packed, scratch memory) const override {
    const interval cs = rows_.channels(task % rows_.blocks);
    const box b = rows_.boxes[task / rows_.blocks];
    const auto out = epilogue_of<Arch>(p_, b.batch, cs, hook_);
    out.copy_bias(memory(bias_), rows_.pitch);
    const volume<T> target = out.target(b.cells);
    // A copy is fastest when it leaves the values as they are. So the kernel applies the epilogue,
    // unless that has a hook, or needs the old values, which only the copy sees.
    const bool late = hook_ != nullptr || p_.accumulate;
    const output_op<S> op = late ? output_op<S>() : out.op();
    const S* weights = packed + cs.begin;
    const S* bias = memory(bias_);
    S* partial = rows_.partial(memory);
    const patch<S> source = rows_.source_patch(b, cs, memory);
    const auto slide_into = [&]<class U>(const U* from, const volume<U>& to) {
      rows_.for_each_column(b, cs, source, to.strides, memory, [&](const auto& at) {
        slide<Arch, slide_data_operands<U>>::run(
            at.sweeps,
            {from + at.source, weights + at.channel, bias + at.channel, to.data + at.output,
             partial, &op},
            at.is_pair, at.next);
      });
    };
    if (rows_.is_in_place()) return slide_into(p_.source.cut(0, b.batch).cut(1, cs).data, target);
    const volume<S> written =
        rows_.stages() ? rows_.staged(b, cs, memory) : as_accumulators(target);
    slide_into(source.cells.data, written);
    if (late) return out.store(written, b);
    if (rows_.stages()) out.end_staging(written, target);
  }

  void for_each_region(index_t task, region_visitor visit) const override {
    visit({rows_.boxes[task / rows_.blocks], rows_.channels(task % rows_.blocks)});
  }

 private:
  const conv_data_problem<T>& p_;
  const epilogue_hook<S>* hook_;
  index_t tap_pitch_;
  depthwise_rows<T, Arch> rows_;
  slot<S> bias_;
};

/// A block of dw is some channels, and a chunk is a few boxes of dy. A partial sum is
/// [tap][channel].
template <class T, class Arch>
class depthwise_channels_weight final : public weight_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;
  // The boxes set the order of the sums, so they are cut for a fixed number of threads.
  static constexpr int threads_assumed = 4;
  /// A chunk of fewer positions, or a box of fewer products, would not repay its set-up.
  static constexpr index_t least_positions = 256, least_products = 1 << 19;

 public:
  depthwise_channels_weight(const conv_weight_problem<T>& p, const pass_setup<T>& setup)
      : p_(p),
        factors_(p, setup.prologue),
        rows_(p.win, direction::forward, factors_.x, factors_.dy, false),
        tap_pitch_(spread_pitch<S>(rows_.pitch)) {
    const index_t positions = p.dy.sizes[0] * p.dy.positions();
    // With a dilation, a box of few rows would read mostly the same x as its neighbours.
    const index_t least_rows = std::max<index_t>(capped_product(p.win.axes[1].dilation - 1, 8), 1);
    rows_.boxes.cut_between_rows(
        std::min({min_boxes(threads_assumed, rows_.blocks), positions / least_positions,
                  positions / p.dy.sizes[4] / least_rows,
                  capped_product(p.dy.size(), p.win.taps()) / rows_.blocks / least_products}));
    rows_.reserve(true, tap_pitch_, this->run_scratch);
    this->blocks = rows_.blocks;
    this->partial_size = tap_pitch_ * p.win.taps();
    this->set_chunks(rows_.boxes.count(),
                     ceil_div(least_positions, rows_.boxes.largest().positions()));
  }

  void sum(index_t block, index_t chunk, S* partial, scratch memory) const override {
    const interval cs = rows_.channels(block);
    std::fill_n(partial, this->partial_size, S{});
    const interval steps = this->steps_of(chunk);
    for (index_t step = steps.begin; step < steps.end; ++step) {
      add_box(rows_.boxes[step], cs, partial, memory);
    }
    // The kernel's last vector held the last `lanes` channels. Shift the new ones among them down,
    // to follow the channels of the vector before.
    const index_t tail = cs.size() > lanes ? cs.size() % lanes : 0;
    for (index_t tap = 0; tail > 0 && tap < p_.win.taps(); ++tap) {
      S* last = partial + tap * tap_pitch_ + cs.size() - tail;
      std::copy(last + lanes - tail, last + lanes, last);
    }
    repair_non_finite<Arch>(p_, factors_, {cs, {0, 1}},
                            tap_major_volume(partial, p_.dw.cut(0, cs), tap_pitch_),
                            this->partial_size, rows_.boxes, steps);
  }

  void store(index_t block, const S* total) const override {
    const volume<T> dw = p_.dw.cut(0, rows_.channels(block));
    store_gradient<Arch>(tap_major_volume(total, dw, tap_pitch_), dw, p_.accumulate);
  }

 private:
  void add_box(const box& b, interval cs, S* sums, scratch memory) const {
    const patch<S> x = rows_.source_patch(b, cs, memory);
    const auto slide_over = [&]<class U>(const U* from, const volume<const U>& dy) {
      rows_.for_each_column(b, cs, x, dy.strides, memory, [&](const auto& at) {
        slide<Arch, slide_gradient_operands<U>>::run(
            at.sweeps, {from + at.source, dy.data + at.output, sums + at.vector * lanes},
            at.is_pair, at.next);
      });
    };
    const source_volume<T> dy = cut(factors_.dy, b).channels(cs);
    if (rows_.is_in_place()) return slide_over(p_.x.cut(0, b.batch).cut(1, cs).data, dy.raw);
    if (!rows_.stages()) return slide_over(x.cells.data, as_accumulators(dy.raw));
    const volume<S> staged = rows_.staged(b, cs, memory);
    dy.template copy_to<Arch>(staged);
    slide_over(x.cells.data, volume<const S>(staged));
  }

  const conv_weight_problem<T>& p_;
  weight_factors<T> factors_;
  depthwise_rows<T, Arch> rows_;
  index_t tap_pitch_;
};

}  // namespace gradkern::detail
