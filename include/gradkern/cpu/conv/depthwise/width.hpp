// Depthwise convolution with width on the lanes, and taps that slide down the height.
//
//     for each box of targets, and each block of channels      (one task)
//       for each patch of a few channels
//         pack it as planes, with zeros for the padding
//         for each channel and plane, and each vector of a row
//           slide the taps down that column of vectors, and apply the epilogue
//
// Registers hold a channel's weights, each in every lane. A tap along the width is an unaligned
// load, from the patch in L1 or L2. The weight gradient keeps a vector of sums for each tap
// instead, whose lanes it adds at the end of a chunk.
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
  using io = simd<S, Arch>;
  using planes = depthwise_planes<T, Arch>;

 public:
  depthwise_width_data(const conv_data_problem<T>& p, const pass_setup<T>& setup)
      : p_(p),
        hook_(setup.epilogue),
        planes_(p.win, p.way, {p.source, setup.prologue}, p.target, false, this->run_scratch),
        spread_(this->run_scratch.template reserve<S>((p.win.taps() + 1) * io::lanes)) {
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
        const volume<T> target = outputs_of(out.target(b.cells), b, part);
        // A copy is fastest when it leaves the values as they are. So the kernel applies the
        // epilogue, unless that has a hook, or needs the old values, which only the copy sees.
        const bool late = hook_ != nullptr || p_.accumulate;
        const bool stages = late || !planes::is_usable(target);
        const volume<S> written =
            stages ? planes_.staged(target.sizes, memory) : as_accumulators(target);
        const output_op<S> op = late ? output_op<S>() : out.op();
        const index_t width = target.sizes[4];
        planes_.run(
            part, {planes::whole_vectors(width), planes::last_vector(width)}, source, written,
            memory, [&](const typename planes::channel_runner& run_channel) {
              for (index_t i = 0; i < cs.size(); ++i) {
                const S* bias =
                    spread(out.bias(i), packed + (cs.begin + i) * p_.win.taps(), memory);
                run_channel(i, [&](const S* from, index_t at) {
                  return slide_data_operands<S>{
                      from, bias + io::lanes, bias, written.data + at, planes_.partial(memory),
                      &op};
                });
              }
            });
        if (late) return out.store(written, targets_of(part), gaps_of(p_.target));
        if (stages) out.end_staging(written, target, gaps_of(p_.target));
      });
    }
  }

  void for_each_region(index_t task, region_visitor visit) const override {
    visit({planes_.boxes[task / c_blocks_], piece(task % c_blocks_, c_block_, p_.groups)});
  }

 private:
  /// Makes a vector of a channel's bias, and after it one of each of its weights.
  const S* spread(S bias, const S* weights, scratch memory) const {
    S* vectors = memory(spread_);
    io::store(vectors, bias);
    for (index_t tap = 0, taps = p_.win.taps(); tap < taps; ++tap)
      io::store(vectors + (tap + 1) * io::lanes, weights[tap]);
    return vectors;
  }

  const conv_data_problem<T>& p_;
  const epilogue_hook<S>* hook_;
  planes planes_;
  slot<S> spread_;
  index_t c_block_;
  index_t c_blocks_;
};

/// A block of dw is the channels of one patch, and a chunk is a few boxes of dy.
template <class T, class Arch>
class depthwise_width_weight final : public weight_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;
  using io = simd<S, Arch>;
  using planes = depthwise_planes<T, Arch>;
  static constexpr index_t lanes = io::lanes;

 public:
  depthwise_width_weight(const conv_weight_problem<T>& p, const pass_setup<T>& setup)
      : p_(p),
        factors_(p, setup.prologue),
        planes_(p.win, direction::forward, factors_.x, p.dy, true, this->run_scratch),
        last_sums_(this->run_scratch.template reserve<S>(p.win.taps() * lanes)),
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
    std::fill_n(memory(last_sums_), taps * lanes, S{});
    const interval steps = this->steps_of(chunk);
    for (index_t step = steps.begin; step < steps.end; ++step) {
      const box b = planes_.boxes[step];
      const bool new_shape = step == steps.begin || b.cells != planes_.boxes[step - 1].cells;
      const patch<S> x = planes_.fill(b, cs, new_shape, memory);
      const volume<const S> dy = factors_of(b, cs, memory);
      planes_.for_each_part(b, [&](const spatial<phase>& part) {
        const volume<const S> factors = outputs_of(dy, b, part);
        const auto add_to = [&](S* to, index_t c, const auto& run_channel) {
          run_channel(c, [&](const S* from, index_t at) {
            return slide_gradient_operands<S>{from, factors.data + at, to};
          });
        };
        const index_t width = dy.sizes[4];
        planes_.run(part, {planes::whole_vectors(width)}, x, factors, memory,
                    [&](const typename planes::channel_runner& run_channel) {
                      for (index_t c = 0; c < cs.size(); ++c)
                        add_to(sums + c * taps * lanes, c, run_channel);
                    });
        if (planes::last_vector(width).lines == 0) return;
        planes_.run(part, {planes::last_vector(width)}, x, factors, memory,
                    [&](const typename planes::channel_runner& run_channel) {
                      for (index_t c = 0; c < cs.size(); ++c) {
                        add_to(memory(last_sums_), c, run_channel);
                        take_last_sums(sums + c * taps * lanes, width % lanes, memory);
                      }
                    });
      });
    }
    std::fill_n(partial, this->partial_size, S{});
    for (index_t i = 0; i < cs.size() * taps; ++i)
      partial[i] = sum_lanes(io::load(sums + i * lanes));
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
  /// The dy of a box, in rows of at least a vector. Short ones are filled with zeros.
  volume<const S> factors_of(const box& b, interval cs, scratch memory) const {
    const source_volume<T> dy = cut(factors_.dy, b).channels(cs);
    if (dy.prologue == nullptr && planes::is_usable(dy.raw)) return as_accumulators(dy.raw);
    const volume<S> staged = planes_.staged(dy.raw.sizes, memory);
    if (staged.sizes[4] < lanes) std::fill_n(staged.data, staged.strides[0], S{});
    dy.template copy_to<Arch>(staged);
    return staged;
  }

  /// Moves the sums of the rows' last vectors to `sums`. Only their last `fresh` lanes count, since
  /// the vector before has the others.
  void take_last_sums(S* sums, index_t fresh, scratch memory) const {
    using batch = typename io::batch;
    const batch zero(S{});
    const auto counts = build<batch>([](int lane) { return static_cast<S>(lane); }) >=
                        batch(static_cast<S>(lanes - fresh));
    S* last = memory(last_sums_);
    for (index_t i = 0, end = p_.win.taps() * lanes; i < end; i += lanes) {
      io::store(sums + i, io::load(sums + i) + xsimd::select(counts, io::load(last + i), zero));
      io::store(last + i, zero);
    }
  }

  const conv_weight_problem<T>& p_;
  weight_factors<T> factors_;
  planes planes_;
  slot<S> last_sums_, sums_;
};

}  // namespace gradkern::detail
