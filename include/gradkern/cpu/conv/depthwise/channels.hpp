// Depthwise convolution between channels-last tensors, which it reads and writes where they lie.
#pragma once

#include <algorithm>

#include "gradkern/cpu/conv/depthwise/schedule.hpp"
#include "gradkern/cpu/conv/engine.hpp"
#include "gradkern/cpu/conv/panels.hpp"
#include "gradkern/cpu/conv/repair.hpp"

namespace gradkern::detail {

/// Calls `visit(line, source, output)` for each line of `b`, row by row.
template <class Arch, class T, class Output, class Visit>
void for_each_channel_line(const slide_schedule<Arch, lanes_hold::channels>& schedule, const box& b,
                           const volume<const T>& source, const volume<Output>& output,
                           scratch memory, const Visit& visit) {
  const patch<T> cells{{}, source.cut(0, b.batch)};
  schedule.for_each_part(b, [&](const spatial<phase>& part) {
    const volume<Output> out = outputs_of(cut(output, b), b, part);
    const auto lines = schedule.lines(part, cells, out.strides[4], out.sizes[1], memory);
    const index_t plane = cells.target_step(part, 0);
    const index_t row = cells.target_step(part, 1);
    for_each_index({out.sizes[0], out.sizes[2], out.sizes[3]},
                   [&](index_t n, index_t d, index_t h) {
                     const T* from = cells.cells.data + n * source.strides[0] + d * plane + h * row;
                     for (const auto& [line, first] : lines)
                       visit(line, from, &out(n, 0, d, h, 0) + first);
                   });
  });
}

/// The channels whose weights, or their sums, fit in half the L1 cache.
template <class S, class Arch>
index_t depthwise_channel_block(index_t channels, index_t taps) {
  return even_piece(channels, arch_traits<Arch>::l1_bytes / index_t{sizeof(S)} * 3 / 4 / taps,
                    simd<S, Arch>::lanes);
}

/// A task is a box of targets and a block of channels.
template <class T, class Arch>
class depthwise_channels_gather final : public gather_engine<accumulator_t<T>> {
  using S = accumulator_t<T>;
  using kernel = slide_forward<T, T, Arch, lanes_hold::channels>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;

 public:
  depthwise_channels_gather(const gather_problem<T>& p, int threads)
      : p_(p),
        c_block_(depthwise_channel_block<S, Arch>(p.groups, p.win.taps())),
        c_blocks_(ceil_div(p.groups, c_block_)),
        boxes_(p.target, least_boxes(threads, c_blocks_),
               [&](const box& b) {
                 // Only the planes that one output reads must stay in cache.
                 const index_t planes = p.win.axes[0].kernel > 1 ? p.win.axes[0].span() : 0;
                 return planes * b.cells[1].size() * b.cells[2].size() * c_block_ *
                                index_t{sizeof(T)} <=
                            arch_traits<Arch>::l2_bytes / 2 &&
                        b.cells[2].size() <= 1024;
               }),
        schedule_(p.win, p.way, p.source.extent(), boxes_.largest(), this->layout),
        bias_(this->layout.template reserve<S>(c_block_)) {
    this->pack_tasks = 1;
    this->packed_size = round_up(p.groups, lanes) * p.win.taps();
    this->tasks = boxes_.count() * c_blocks_;
  }

  void pack(index_t /*task*/, S* packed, scratch /*memory*/) const override {
    pack_depthwise<Arch>(p_, packed);
  }

  void run(index_t task, const S* packed, scratch memory) const override {
    const interval cs = piece(task % c_blocks_, c_block_, p_.groups);
    copy_bias(p_, cs, memory(bias_), c_block_);
    const typename kernel::weights weights{packed + cs.begin * p_.win.taps(), p_.win.taps(),
                                           p_.bias ? memory(bias_) : nullptr};
    const finish<S> last(p_.accumulate, p_.clamp);
    for_each_channel_line(schedule_, boxes_[task / c_blocks_], p_.source.cut(1, cs),
                          p_.target.cut(1, cs), memory,
                          [&](const slide_line& line, const T* source, T* target) {
                            kernel::run(line, source, weights, target, last);
                          });
  }

 private:
  const gather_problem<T>& p_;
  index_t c_block_;
  index_t c_blocks_;
  box_grid boxes_;
  slide_schedule<Arch, lanes_hold::channels> schedule_;
  slot<S> bias_;
};

/// A block is some channels, with every tap. A chunk is a few boxes of dy.
template <class T, class Arch>
class depthwise_channels_weight final : public weight_engine<accumulator_t<T>> {
  using S = accumulator_t<T>;
  using kernel = slide_weight<T, T, Arch, lanes_hold::channels>;
  static constexpr index_t lanes = simd<T, Arch>::lanes;

 public:
  explicit depthwise_channels_weight(const weight_problem<T>& p)
      : p_(p),
        c_block_(depthwise_channel_block<S, Arch>(p.groups, p.win.taps())),
        boxes_(p.dy, 1,
               [&](const box& b) {
                 return b.positions() * c_block_ <= (1 << 17) && b.positions() <= 4096;
               }),
        schedule_(p.win, direction::forward, p.x.extent(), boxes_.largest(), this->layout) {
    this->blocks = ceil_div(p.groups, c_block_);
    this->partial_size = c_block_ * p.win.taps();
    this->set_chunks(boxes_.count(), 1);
  }

  void sum(index_t block, index_t chunk, S* partial, scratch memory) const override {
    const interval cs = piece(block, c_block_, p_.groups);
    const index_t taps = p_.win.taps();
    std::fill_n(partial, this->partial_size, S{});
    const interval steps = this->steps_of(chunk);
    for (index_t step = steps.begin; step < steps.end; ++step) {
      for_each_channel_line(schedule_, boxes_[step], p_.x.cut(1, cs), p_.dy.cut(1, cs), memory,
                            [&](const slide_line& line, const T* x, const T* dy) {
                              kernel::run(line, x, dy, partial, taps);
                            });
    }
    if (all_finite<Arch>(partial, this->partial_size)) return;
    for_each_vector(block, partial, [&](interval ks, const volume<S>& sums) {
      repair(p_, with_every_tap(p_.win, ks, {0, 1}), sums, boxes_, steps);
    });
  }

  void store(index_t block, const S* total) const override {
    for_each_vector(block, total, [&](interval ks, const volume<const S>& sums) {
      copy_block<Arch>(sums, p_.dw.cut(0, ks), finish<S>(p_.accumulate));
    });
  }

 private:
  template <class U, class Visit>
  void for_each_vector(index_t block, U* sums, const Visit& visit) const {
    const interval cs = piece(block, c_block_, p_.groups);
    for (index_t c = cs.begin; c < cs.end; c += lanes, sums += lanes * p_.win.taps()) {
      const interval ks = intersect({c, c + lanes}, cs);
      visit(ks, tap_major_volume(sums, p_.dw.cut(0, ks), lanes));
    }
  }

  const weight_problem<T>& p_;
  index_t c_block_;
  box_grid boxes_;
  slide_schedule<Arch, lanes_hold::channels> schedule_;
};

}  // namespace gradkern::detail
