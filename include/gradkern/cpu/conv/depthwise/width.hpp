// Depthwise convolution with width on the lanes, from a patch with zeros beside its rows.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/depthwise/schedule.hpp"

#include "gradkern/cpu/conv/engine.hpp"

#include "gradkern/cpu/blocks/panels.hpp"
#include "gradkern/cpu/blocks/repair.hpp"

namespace gradkern::detail {

/// Scratch memory in the order [channel][tap], as a volume with the sizes of `like`.
template <class S, class T>
volume<S> channel_major_volume(S* data, const volume<T>& like) {
  volume<S> weights = tap_major_volume(data, like, 1);
  weights.strides[0] = like.positions();
  return weights;
}

/// The outputs of `part`, in a volume that holds those of `b`.
template <class T>
volume<T> outputs_of(volume<T> v, const box& b, const spatial<phase>& part) {
  for (std::size_t i = 0; i < 3; ++i) {
    const progression& targets = part[i].targets;
    v = v.cut(i + 2, targets.first - b.cells[i].begin, targets.count, targets.step);
  }
  return v;
}

/// The boxes, patches and lines that the gather and the weight gradient share.
template <class T, class Arch>
class depthwise_planes {
  using S = accumulator_t<T>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;

  static constexpr index_t l2 = arch_traits<Arch>::l2_bytes / index_t{sizeof(S)};

 public:
  depthwise_planes(const window& win, direction way, const volume<const T>& source,
                   const volume<const T>& output, index_t tap_pitch, scratch_layout& room)
      : win_(win), way_(way), source_(source) {
    const index_t channels = source.sizes[1];
    const bool transposes = source.strides[1] == 1 || output.strides[1] == 1;
    group = transposes ? std::min(lanes, channels) : 1;
    boxes = box_grid(output, 1, [&](const box& b) {
      return b.batch.size() == 1 && patch_for(b).size() <= (transposes ? l2 / 3 : l2 / 2) &&
             overhang(b) <= l2;
    });
    const box largest = boxes.largest();
    group = even_piece(channels, l2 / 4 / patch_for(largest).size() * group, group);
    schedule_ = {win, source.extent(), largest, tap_pitch, room};
    patch_ = room.reserve<S>(patch_for(largest).size() + overhang(largest));
    staged_ =
        room.reserve<S>(staged_for(nullptr, {1, group, largest.cells[0].size(),
                                             largest.cells[1].size(), largest.cells[2].size()})
                            .strides[0]);
  }

  /// Room for outputs whose rows are not contiguous where they belong.
  volume<S> staged(const std::array<index_t, 5>& sizes, scratch memory) const {
    return staged_for(memory(staged_), sizes);
  }

  /// Copies `channels` of the source. Only the first patch of a box needs its zeros.
  patch<S> fill(const box& b, interval channels, bool first, scratch memory) const {
    const volume<const T> from = source_.cut(1, channels);
    if (first) std::fill_n(memory(patch_), patch_for(b).size() + overhang(b), S{});
    return patch_for(b).fill(from, memory(patch_));
  }

  /// Calls `visit(part)` for the pieces of `b` in which every plane has the same taps.
  void for_each_part(const box& b, phases_visitor visit) const {
    for_each_phase(win_, way_, b.cells, [&](const spatial<phase>& whole) {
      for_each_unpadded(whole[0], source_.sizes[2], [&](const phase& d) {
        visit(spatial<phase>{d, whole[1], whole[2]});
      });
    });
  }

  /// Calls `visit(channel, line, source, output)` for each plane of `part`, whose outputs are
  /// `out`.
  template <class Output, class Visit>
  void for_each_plane(const spatial<phase>& part, const patch<S>& source, const volume<Output>& out,
                      scratch memory, const Visit& visit) const {
    auto bands = schedule_.no_bands(memory);
    schedule_.add_bands(bands, part[1], source, 0, out.strides[3]);
    const slide_line line{bands, schedule_.across(part[0], part[2], source, memory), out.sizes[4]};
    const index_t plane = source.target_step(part[0], 0);
    for (index_t c = 0; c < out.sizes[1]; ++c) {
      for (index_t d = 0; d < out.sizes[2]; ++d) {
        visit(c, line, source.cells.data + c * source.cells.strides[1] + d * plane,
              &out(0, c, d, 0, 0));
      }
    }
  }

  box_grid boxes;
  index_t group;  // the channels in one patch

 private:
  patch_layout<S, Arch> patch_for(const box& b) const {
    return {win_, way_, b, group, lanes_hold::width};
  }

  /// What a band of too few rows reads past the end of the patch. Its cells lie at most a dilation
  /// apart, and two of them within one plane.
  index_t overhang(const box& b) const {
    const patch_layout<S, Arch> shape = patch_for(b);
    const index_t step =
        std::min(capped_product(win_.axes[1].dilation, shape.stride(3)), shape.stride(2));
    return capped_product(arch_traits<Arch>::slide_outputs, step);
  }

  static volume<S> staged_for(S* data, const std::array<index_t, 5>& sizes) {
    const index_t plane = sizes[3] * sizes[4];
    const index_t channel = (ceil_div(sizes[2] * plane, lanes) | 1) * lanes;
    return {data, sizes, {sizes[1] * channel, channel, plane, sizes[4], 1}};
  }

  window win_;
  direction way_;
  volume<const T> source_;
  slide_schedule<Arch, lanes_hold::width> schedule_;
  slot<S> patch_, staged_;
};

/// A task is a box of targets, in a few patches of channels.
template <class T, class Arch>
class depthwise_width_gather final : public gather_engine<accumulator_t<T>> {
  using S = accumulator_t<T>;

 public:
  depthwise_width_gather(const conv_data_problem<T>& p, int threads)
      : p_(p), planes_(p.win, p.way, p.source, p.target, 1, this->layout) {
    const index_t shares = least_boxes(threads, planes_.boxes.count());
    c_block_ = even_piece(p.groups, ceil_div(p.groups, shares), planes_.group);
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
    const finish<S> last(p_.accumulate, p_.clamp);
    for (index_t c = all.begin; c < all.end; c += planes_.group) {
      const interval cs = intersect({c, c + planes_.group}, all);
      const patch<S> source = planes_.fill(b, cs, c == all.begin, memory);
      planes_.for_each_part(b, [&](const spatial<phase>& part) {
        const auto slide_into = [&](const auto& out, const finish<S>& how) {
          planes_.for_each_plane(
              part, source, out, memory,
              [&](index_t i, const slide_line& line, const S* from, auto* to) {
                const index_t channel = cs.begin + i;
                const S bias = p_.bias ? widen(p_.bias[channel * p_.bias_stride]) : S{};
                slide<T, Arch, lanes_hold::width>::forward(
                    line, from, packed + channel * p_.win.taps(), &bias, to, how);
              });
        };
        const volume<T> target = outputs_of(cut(p_.target, b).cut(1, cs), b, part);
        if (target.strides[4] == 1) return slide_into(target, last);
        // A copy is fastest when it leaves the values as they are.
        const volume<S> staged = planes_.staged(target.sizes, memory);
        slide_into(staged, last.add ? finish<S>() : last);
        copy_block<Arch>(staged, target, last.add ? last : finish<S>(), gaps_of(p_.target));
      });
    }
  }

 private:
  const conv_data_problem<T>& p_;

  depthwise_planes<T, Arch> planes_;
  index_t c_block_;
  index_t c_blocks_;
};

/// A block is one patch of channels. A chunk is a few boxes of dy.
template <class T, class Arch>
class depthwise_width_weight final : public weight_engine<accumulator_t<T>> {
  using S = accumulator_t<T>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;

 public:
  explicit depthwise_width_weight(const conv_weight_problem<T>& p)
      : p_(p),
        planes_(p.win, direction::forward, p.x, p.dy, lanes, this->layout),
        sums_(this->layout.template reserve<S>(planes_.group * p.win.taps() * lanes)) {
    this->blocks = ceil_div(p.groups, planes_.group);
    this->partial_size = round_up(planes_.group * p.win.taps(), lanes);
    this->set_chunks(planes_.boxes.count(), ceil_div(16384, planes_.boxes.largest().positions()));
  }

  void sum(index_t block, index_t chunk, S* partial, scratch memory) const override {
    const interval cs = piece(block, planes_.group, p_.groups);
    const index_t taps = p_.win.taps();
    S* sums = memory(sums_);  // [channel][tap][lane]
    std::fill_n(sums, cs.size() * taps * lanes, S{});
    const interval steps = this->steps_of(chunk);
    for (index_t step = steps.begin; step < steps.end; ++step) {
      const box b = planes_.boxes[step];
      const bool new_shape = step == steps.begin || b.cells != planes_.boxes[step - 1].cells;
      const patch<S> x = planes_.fill(b, cs, new_shape, memory);
      const volume<const T> dy = cut(p_.dy, b).cut(1, cs);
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
      if (dy.strides[4] == 1) {
        slide_over(dy);
      } else {
        const volume<S> staged = planes_.staged(dy.sizes, memory);
        copy_block<Arch>(dy, staged);
        slide_over(volume<const S>(staged));
      }
    }
    std::fill_n(partial, this->partial_size, S{});
    for (index_t i = 0; i < cs.size() * taps; ++i)
      partial[i] = sum_lanes(simd<S, Arch>::load(sums + i * lanes));
    if (all_finite<Arch>(partial, this->partial_size)) return;
    repair(p_, {cs, {0, 1}}, channel_major_volume(partial, p_.dw.cut(0, cs)), planes_.boxes, steps);
  }

  void store(index_t block, const S* total) const override {
    const interval cs = piece(block, planes_.group, p_.groups);
    copy_block<Arch>(channel_major_volume(total, p_.dw.cut(0, cs)), p_.dw.cut(0, cs),
                     finish<S>(p_.accumulate));
  }

 private:
  const conv_weight_problem<T>& p_;
  depthwise_planes<T, Arch> planes_;
  slot<S> sums_;
};

}  // namespace gradkern::detail
