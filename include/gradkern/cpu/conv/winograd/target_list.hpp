// The targets of a tile as a flat list, for the loop that checks and stores them.
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <span>

#include "gradkern/cpu/conv/winograd/gains.hpp"
#include "gradkern/cpu/conv/winograd/rejections.hpp"

namespace gradkern::detail {

/// Lists each target's offset among the tile's results and in the tensor. Most tiles have the same
/// shape and so share one list, and one flat loop over it is much faster than three short ones.
template <class S>
class target_list {
 public:
  struct entry {
    index_t from;
    index_t to;
    target_set bit;
    S discount;  // 1 / gain
  };

  explicit target_list(const subkernel& sub) {
    for (std::size_t i = 0; i < 3; ++i) {
      const winograd_part& part = sub.parts[i];
      for (index_t j = 0; j < part.tile; ++j)
        gains_[i][j] = static_cast<S>(target_gain(part.tile, part.points(), j));
    }
  }

  /// The factor by which the guard tightens for one target. Its thresholds allow for errors of five
  /// times the direct sum's, and towards the corners of a tile errors are larger than that.
  S gain(index_t d, index_t h, index_t w) const {
    return std::max(gains_[0][d] * gains_[1][h] * gains_[2][w] / 5, S{1});
  }

  /// Makes the list for a tile of `counts` targets with these strides, unless it is the current
  /// one.
  GRADKERN_INLINE void set(const spatial<index_t>& counts, const spatial<index_t>& from,
                           const spatial<index_t>& to) {
    const std::array<index_t, 7> key{counts[0], counts[1], counts[2], from[2], to[0], to[1], to[2]};
    index_t differs = 0;
    GRADKERN_UNROLL (i, 7)
      differs |= key[static_cast<std::size_t>(i)] ^ key_[static_cast<std::size_t>(i)];
    if (differs == 0) return;
    key_ = key;
    size_ = 0;
    for_each_index(counts, [&](index_t d, index_t h, index_t w) {
      entries_[size_++] = {d * from[0] + h * from[1] + w * from[2],
                           d * to[0] + h * to[1] + w * to[2], target_bit(d, h, w),
                           1 / gain(d, h, w)};
    });
  }
  std::span<const entry> entries() const { return {entries_.data(), size_}; }

 private:
  S gains_[3][max_tile] = {};
  std::array<index_t, 7> key_{};
  std::array<entry, std::numeric_limits<target_set>::digits> entries_;
  std::size_t size_ = 0;
};

}  // namespace gradkern::detail
