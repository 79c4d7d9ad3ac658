// The sources and weights along one axis, tabulated for each worker.
#pragma once

#include <algorithm>

#include "gradkern/cpu/resample/gather.hpp"
#include "gradkern/cpu/scratch.hpp"

namespace gradkern::detail::resampling {

/// A table holds a usual axis whole, and is then filled once. Along a longer axis it holds a
/// stretch of targets, and is filled again when a tile leaves that, so its size is bounded.
template <class S>
class tap_table {
 public:
  tap_table(const axis_map& map, index_t targets, int workers, scratch_layout& layout)
      : map_(map),
        targets_(targets),
        pitch_(map.taps()),
        capacity_(std::min(targets, budget / (pitch_ + index_t{sizeof(interval) / sizeof(S)}))),
        held_(layout.reserve<interval>(1, workers)),
        sources_(layout.reserve<interval>(capacity_, workers)),
        weights_(layout.reserve<S>(capacity_ * pitch_, workers)) {}

  /// The most targets that `taps_of` takes at once.
  index_t capacity() const { return capacity_; }

  /// Must come before a worker's first `taps_of`.
  void clear(const scratch& memory, int worker) const { *memory(held_, worker) = {}; }

  /// The origin of the result is the first source of `targets`.
  [[gnu::noinline]] axis_taps<S> taps_of(interval targets, const scratch& memory,
                                         int worker) const {
    interval& held = *memory(held_, worker);
    interval* sources = memory(sources_, worker);
    S* weights = memory(weights_, worker);
    if (intersect(held, targets) != targets) {
      held.begin = std::min(targets.begin, targets_ - capacity_);
      held.end = held.begin + capacity_;
      for (index_t i = 0; i < capacity_; ++i) {
        sources[i] = map_.tabulate(held.begin + i, weights + i * pitch_);
      }
    }
    const index_t first = targets.begin - held.begin;
    return {sources + first, weights + first * pitch_, pitch_, sources[first].begin};
  }

 private:
  static constexpr index_t budget = 16 << 10;  // elements

  axis_map map_;
  index_t targets_;
  index_t pitch_;
  index_t capacity_;
  slot<interval> held_;
  slot<interval> sources_;
  slot<S> weights_;
};

}  // namespace gradkern::detail::resampling
