// How much of each of Winograd's points reaches the taps of a weight gradient.
#pragma once

#include <algorithm>

#include "gradkern/core/conv/phase.hpp"
#include "gradkern/cpu/conv/winograd/matrices.hpp"
#include "gradkern/cpu/magnitude.hpp"

namespace gradkern::detail {

/// Gives the guard its `spread`. In a gather that is a tile's largest result, since some target
/// reads each cell. But every tap of a filter misses a large cell of x if dy is zero around it, and
/// then only the points show how large it was.
template <class S, class Arch>
class point_gains {
  using io = simd<S, Arch>;
  using batch = typename io::batch;

 public:
  point_gains(const spatial<index_t>& points, const spatial<index_t>& taps) {
    const auto along = [&](std::size_t axis, index_t point) {
      return gains.of[points[axis] - 1][taps[axis] - 1][point];
    };
    for_each_index(points, [&](index_t d, index_t h, index_t w) {
      by_point_[count_++] = share * along(0, d) * along(1, h) * along(2, w);
    });
  }

  /// For one vector of filters, whose points lie `pitch` apart.
  GRADKERN_INLINE batch spread(const S* points, index_t pitch) const {
    const auto add = [&](batch& sum, index_t i) GRADKERN_INLINE {
      sum = xsimd::fma(batch(by_point_[i]), xsimd::abs(io::load(points + i * pitch)), sum);
    };
    constexpr int chains = 4;
    batch sums[chains];
    GRADKERN_UNROLL (j, chains) sums[j] = S{};
    index_t i = 0;
    for (; i + chains <= count_; i += chains) {
      GRADKERN_UNROLL (j, chains) add(sums[j], i + j);
    }
    for (; i < count_; ++i) add(sums[0], i);
    return magnitude((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }

 private:
  /// A sum of magnitudes is a far looser bound than the largest result of a tile.
  static constexpr S share = S{0x1p-7};

  /// The largest entry of each column of G', by the points less one, and the taps less one.
  struct table {
    constexpr table() {
      for (std::size_t points = 1; points <= most_points; ++points) {
        for (std::size_t taps = 1; taps <= points; ++taps) {
          for (std::size_t i = 0; i < points * taps; ++i) {
            const double entry = scaled_evaluation(i % points, i / points, taps, points);
            S& gain = of[points - 1][taps - 1][i % points];
            gain = std::max(gain, static_cast<S>(std::max(entry, -entry)));
          }
        }
      }
    }
    S of[most_points][most_points][most_points] = {};
  };
  static constexpr table gains{};

  S by_point_[most_points * most_points * most_points];
  index_t count_ = 0;
};

}  // namespace gradkern::detail
