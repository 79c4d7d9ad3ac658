// The prologue, which a fused call applies to the cells of its input as an engine packs them.
//
// Engines know only its interface, so a plain convolution compiles none of it (../fused/ has the
// rest). It sees only cells of the tensor, and so leaves the padding zero.
#pragma once

#include <array>

#include "gradkern/cpu/blocks/box.hpp"
#include "gradkern/cpu/blocks/copy.hpp"

namespace gradkern::detail {

template <class T>
class prologue_hook {
 public:
  virtual ~prologue_hook() = default;

  /// Like `copy_block`, through the prologue. `from` starts at `sample` and `channel` of its
  /// tensor.
  virtual void load(const volume<const T>& from, index_t sample, index_t channel,
                    const volume<accumulator_t<T>>& to, gaps between) const = 0;
};

/// Part of a tensor that a pass reads. With a `prologue`, `raw` does not hold the values to
/// multiply, so a kernel may not read it in place.
template <class T>
struct source_volume {
  using S = accumulator_t<T>;

  source_volume samples(interval range) const {
    return {raw.cut(0, range), prologue, first_sample + range.begin, first_channel};
  }
  source_volume channels(interval range) const {
    return {raw.cut(1, range), prologue, first_sample, first_channel + range.begin};
  }

  /// Only a copy to accumulators may have a prologue.
  template <class Arch, class To>
  void copy_to(const volume<To>& to, gaps between = gaps::foreign) const {
    if constexpr (std::is_same_v<To, S>) {
      if (prologue != nullptr) return prologue->load(raw, first_sample, first_channel, to, between);
    }
    copy_block<Arch>(raw, to, {}, between);
  }

  /// Reads `count` cells along `axis`, from the cell `at` on, for the few sums that are scalar.
  void read_line(const std::array<index_t, 5>& at, std::size_t axis, index_t count, S* to) const {
    const T* first = &raw(at[0], at[1], at[2], at[3], at[4]);
    if (prologue == nullptr) {
      for (index_t i = 0; i < count; ++i) to[i] = widen(first[i * raw.strides[axis]]);
      return;
    }
    volume<S> line{to, {1, 1, 1, 1, 1}, {}};
    line.sizes[axis] = count;
    line.strides[axis] = 1;
    prologue->load({first, line.sizes, raw.strides}, first_sample + at[0], first_channel + at[1],
                   line, gaps::foreign);
  }

  volume<const T> raw;
  const prologue_hook<T>* prologue = nullptr;
  index_t first_sample = 0;
  index_t first_channel = 0;
};

template <class T>
source_volume<T> cut(const source_volume<T>& v, const box& b) {
  return {cut(v.raw, b), v.prologue, v.first_sample + b.batch.begin, v.first_channel};
}

}  // namespace gradkern::detail
