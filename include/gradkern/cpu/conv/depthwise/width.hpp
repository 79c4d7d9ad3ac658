// Depthwise convolution with width on the lanes, from a patch with zeros beside its rows.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/depthwise/schedule.hpp"
#include "gradkern/cpu/conv/engine.hpp"
#include "gradkern/cpu/conv/panels.hpp"
#include "gradkern/cpu/conv/repair.hpp"

namespace gradkern::detail {

/// The boxes, patches and lines that the gather and the weight gradient share.
template <class T, class Arch>
class depthwise_planes {
  using S = accumulator_t<T>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;
  static constexpr index_t l1 = arch_traits<Arch>::l1_bytes / index_t{sizeof(S)};
  static constexpr index_t l2 = arch_traits<Arch>::l2_bytes / index_t{sizeof(S)};

 public:
  depthwise_planes(const window& win, direction way, const volume<const T>& source,
                   const volume<const T>& output, scratch_layout& room)
      : win_(win), way_(way), source_(source) {
    const index_t channels = source.sizes[1];
    const bool transposes = source.strides[1] == 1 || output.strides[1] == 1;
    group = transposes ? std::min(lanes, channels) : 1;
    boxes = box_grid(output, 1, [&](const box& b) {
      return b.batch.size() == 1 && patch_for(b).size() <= (transposes ? l2 / 3 : l2 / 8);
    });
    const box largest = boxes.largest();
    group = even_piece(channels, l1 / 2 / patch_for(largest).size() * group, group);
    schedule_ = {win, way, source.extent(), largest, room};
    patch_ = room.reserve<S>(patch_for(largest).size());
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
    return first ? patch_for(b).fill_padded(from, memory(patch_))
                 : patch_for(b).fill(from, memory(patch_));
  }

  template <class Visit>
  void for_each_part(const box& b, const Visit& visit) const {
    schedule_.for_each_part(b, visit);
  }

  /// Calls `visit(channel, line, source, output)` for each line of `part`, whose outputs are `out`.
  template <class Output, class Visit>
  void for_each_line(const spatial<phase>& part, const patch<S>& source, const volume<Output>& out,
                     scratch memory, const Visit& visit) const {
    const auto lines = schedule_.lines(part, source, out.strides[3], out.sizes[4], memory);
    const index_t plane = source.target_step(part, 0);
    for (index_t c = 0; c < out.sizes[1]; ++c) {
      for (index_t d = 0; d < out.sizes[2]; ++d) {
        const S* from = source.cells.data + c * source.cells.strides[1] + d * plane;
        for (const auto& [line, first] : lines) visit(c, line, from, &out(0, c, d, 0, 0) + first);
      }
    }
  }

  box_grid boxes;
  index_t group;  // the channels in one patch

 private:
  patch_layout<S, Arch> patch_for(const box& b) const {
    return {win_, way_, b, group, lanes_hold::width};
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
  static constexpr index_t lanes = simd<T, Arch>::lanes;

 public:
  depthwise_width_gather(const gather_problem<T>& p, int threads)
      : p_(p), planes_(p.win, p.way, p.source, p.target, this->layout) {
    const index_t shares = least_boxes(threads, planes_.boxes.count());
    c_block_ = even_piece(p.groups, ceil_div(p.groups, shares), planes_.group);
    c_blocks_ = ceil_div(p.groups, c_block_);
    this->pack_tasks = 1;
    this->packed_size = round_up(p.groups, lanes) * p.win.taps();
    this->tasks = planes_.boxes.count() * c_blocks_;
  }

  void pack(index_t /*task*/, S* packed, scratch /*memory*/) const override {
    pack_depthwise<Arch>(p_, packed);
  }

  void run(index_t task, const S* packed, scratch memory) const override {
    const box b = planes_.boxes[task / c_blocks_];
    const interval all = piece(task % c_blocks_, c_block_, p_.groups);
    const finish<S> last(p_.accumulate, p_.clamp);
    for (index_t c = all.begin; c < all.end; c += planes_.group) {
      const interval cs = intersect({c, c + planes_.group}, all);
      const patch<S> source = planes_.fill(b, cs, c == all.begin, memory);
      planes_.for_each_part(b, [&](const spatial<phase>& part) {
        const volume<T> target = outputs_of(cut(p_.target, b).cut(1, cs), b, part);
        if (target.strides[4] == 1) return slide(part, source, target, cs, packed, last, memory);
        const volume<S> staged = planes_.staged(target.sizes, memory);
        slide(part, source, staged, cs, packed, {}, memory);
        copy_block<Arch>(staged, target, last);
      });
    }
  }

 private:
  template <class To>
  void slide(const spatial<phase>& part, const patch<S>& source, const volume<To>& out, interval cs,
             const S* packed, const finish<S>& last, scratch memory) const {
    const index_t taps = p_.win.taps();
    planes_.for_each_line(
        part, source, out, memory, [&](index_t c, const slide_line& line, const S* from, To* to) {
          const index_t channel = cs.begin + c;
          const S bias = p_.bias ? widen(p_.bias[channel * p_.bias_stride]) : S{};
          slide_forward<S, To, Arch, lanes_hold::width>::run(
              line, from, {packed + channel / lanes * lanes * taps + channel % lanes, taps, &bias},
              to, last);
        });
  }

  const gather_problem<T>& p_;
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
  explicit depthwise_width_weight(const weight_problem<T>& p)
      : p_(p),
        planes_(p.win, direction::forward, p.x, p.dy, this->layout),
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
      if (dy.strides[4] == 1) {
        slide(b, x, dy, sums, memory);
      } else {
        const volume<S> staged = planes_.staged(dy.sizes, memory);
        copy_block<Arch>(dy, staged);
        slide<S>(b, x, staged, sums, memory);
      }
    }
    std::fill_n(partial, this->partial_size, S{});
    for (index_t i = 0; i < cs.size() * taps; ++i)
      partial[i] = sum_lanes(simd<S, Arch>::load(sums + i * lanes));
    if (all_finite<Arch>(partial, this->partial_size)) return;
    repair(p_, with_every_tap(p_.win, cs, {0, 1}), as_weights(partial, cs), planes_.boxes, steps);
  }

  void store(index_t block, const S* total) const override {
    const interval cs = piece(block, planes_.group, p_.groups);
    copy_block<Arch>(as_weights(total, cs), p_.dw.cut(0, cs), finish<S>(p_.accumulate));
  }

 private:
  template <class U>
  volume<U> as_weights(U* partial, interval cs) const {
    volume<U> weights = tap_major_volume(partial, p_.dw.cut(0, cs), 1);
    weights.strides[0] = p_.win.taps();
    return weights;
  }

  template <class Dy>
  void slide(const box& b, const patch<S>& x, const volume<const Dy>& dy, S* sums,
             scratch memory) const {
    const index_t taps = p_.win.taps();
    planes_.for_each_part(b, [&](const spatial<phase>& part) {
      planes_.for_each_line(
          part, x, outputs_of(dy, b, part), memory,
          [&](index_t c, const slide_line& line, const S* from, const Dy* factor) {
            slide_weight<S, Dy, Arch, lanes_hold::width>::run(line, from, factor,
                                                              sums + c * taps * lanes, taps);
          });
    });
  }

  const weight_problem<T>& p_;
  depthwise_planes<T, Arch> planes_;
  slot<S> sums_;
};

}  // namespace gradkern::detail
