// The bias gradient: a sum over everything but the channels.
#pragma once

#include <algorithm>

#include "gradkern/cpu/blocks/box.hpp"
#include "gradkern/cpu/blocks/copy.hpp"
#include "gradkern/cpu/conv/pass.hpp"
#include "gradkern/ops/conv/phase.hpp"

namespace gradkern::detail {

/// A block is some channels, and a chunk is a few boxes of dy. For channels-last dy the lanes hold
/// channels. Otherwise a block is one channel, and the lanes hold its positions.
template <class T, class Arch>
class bias_sum final : public weight_pass<accumulator_t<T>> {
  using S = accumulator_t<T>;
  using io = simd<T, Arch>;
  using batch = typename io::batch;
  static constexpr index_t lanes = io::lanes;

 public:
  explicit bias_sum(const conv_bias_problem<T>& p)
      : p_(p), k_block_(channels_last() ? even_piece(p.dy.sizes[1], 256, lanes) : 1) {
    boxes_ = box_grid(
        p.dy, 1, [&](const box& b) { return b.positions() <= (channels_last() ? 512 : 8192); });
    this->blocks = ceil_div(p.dy.sizes[1], k_block_);
    this->partial_size = k_block_;
    this->set_chunks(boxes_.count(), 4);
  }

  void sum(index_t block, index_t chunk, S* partial, scratch /*memory*/) const override {
    std::fill_n(partial, k_block_, S{});
    const interval steps = this->steps_of(chunk);
    for (index_t step = steps.begin; step < steps.end; ++step) {
      const volume<const T> dy = cut(p_.dy, boxes_[step]).cut(1, channels_of(block));
      for (index_t k = 0; k < dy.sizes[1]; k += lanes) {
        const auto loops = copy_loops(dy.cut(1, 0, 1).sizes, dy.strides, dy.strides);
        const batch total = add_up(&dy(0, k, 0, 0, 0), loops, std::min(lanes, dy.sizes[1] - k));
        if (channels_last()) {
          simd<S, Arch>::store(partial + k, simd<S, Arch>::load(partial + k) + total);
        } else {
          partial[k] += sum_lanes(total);
        }
      }
    }
  }

  void store(index_t block, const S* total) const override {
    const interval channels = channels_of(block);
    for (index_t k = channels.begin; k < channels.end; ++k) {
      output_op<S>(p_.accumulate).store(p_.dbias + k * p_.stride, *total++);
    }
  }

 private:
  bool channels_last() const { return p_.dy.strides[1] == 1; }
  interval channels_of(index_t block) const { return piece(block, k_block_, p_.dy.sizes[1]); }

  /// Sums the positions that `loops` visit from `first`. Each row is summed apart, which keeps the
  /// chains of additions short.
  batch add_up(const T* first, const std::array<loop, 5>& loops, index_t channels) const {
    const bool along_row = !channels_last() && loops[0].from == 1;
    const index_t count = loops[0].count;
    batch total(S{});
    for_each_index(
        {loops[3].count, loops[2].count, loops[1].count}, [&](index_t i, index_t j, index_t k) {
          const T* row = first + i * loops[3].from + j * loops[2].from + k * loops[1].from;
          batch sum(S{});
          // Whole vectors have loops of their own, since masked loads stream from memory far
          // slower.
          if (along_row) {
            index_t x = 0;
            for (; x + lanes <= count; x += lanes) sum += io::load(row + x);
            if (x < count) sum += io::load(row + x, count - x);
          } else if (channels == lanes) {
            for (index_t x = 0; x < count; ++x) sum += io::load(row + x * loops[0].from);
          } else {
            for (index_t x = 0; x < count; ++x) sum += io::load(row + x * loops[0].from, channels);
          }
          total += sum;
        });
    return total;
  }

  const conv_bias_problem<T>& p_;
  index_t k_block_;
  box_grid boxes_;
};

}  // namespace gradkern::detail
