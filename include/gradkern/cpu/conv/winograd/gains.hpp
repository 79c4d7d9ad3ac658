// How much Winograd's transforms magnify rounding errors, for the guard.
#pragma once

#include <algorithm>
#include <cmath>

#include "gradkern/cpu/conv/winograd/matrices.hpp"
#include "gradkern/cpu/magnitude.hpp"
#include "gradkern/ops/conv/phase.hpp"

namespace gradkern::detail {

/// The rounding error of one target of F(tile, points + 1 - tile), as a multiple of the direct
/// sum's, on random data. In F(4, 3) it is 2.9 and 2.5 at the ends of a tile, and 1.5 in its
/// middle.
inline double target_gain(index_t tile, index_t points, index_t target) {
  // The variance of the error, indexed by [tile - 1][points - 1][target].
  struct table {
    constexpr table() {
      for (std::size_t m = 1; m <= max_tile; ++m) {
        for (std::size_t n = m; n <= max_points; ++n) {
          const std::size_t taps = n + 1 - m;
          for (std::size_t point = 0; point < n; ++point) {
            const auto square = [](double x) { return x * x; };
            double source = 0;
            double weight = 0;
            for (const double entry : vanishing(point, n)) source += square(entry);
            for (std::size_t tap = 0; tap < taps; ++tap)
              weight += square(scaled_evaluation(point, tap, taps, n)) / static_cast<double>(taps);
            for (std::size_t i = 0; i < m; ++i)
              variance[m - 1][n - 1][i] += source * weight * square(evaluation(point, i, m));
          }
        }
      }
    }
    double variance[max_tile][max_points][max_tile] = {};
  };
  static constexpr table known{};
  return std::sqrt(known.variance[tile - 1][points - 1][target]);
}

/// Measures the guard's `mixed_magnitude` for a weight gradient, as a weighted sum of the
/// magnitudes at the points. The data pass can use a tile's largest result, since some target reads
/// each cell. But every tap of a filter misses a large cell of x if dy is zero around it, and then
/// only the points show how large it was.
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
  GRADKERN_INLINE batch mixed_magnitude(const S* points, index_t pitch) const {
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
  /// Scales the sum down, since it is a far looser bound than the largest result of a tile.
  static constexpr S share = S{0x1p-5};

  /// The largest magnitude in each column of G', indexed by [points - 1][taps - 1][point].
  struct table {
    constexpr table() {
      for (std::size_t points = 1; points <= max_points; ++points) {
        for (std::size_t taps = 1; taps <= points; ++taps) {
          for (std::size_t i = 0; i < points * taps; ++i) {
            const double entry = scaled_evaluation(i % points, i / points, taps, points);
            S& gain = of[points - 1][taps - 1][i % points];
            gain = std::max(gain, static_cast<S>(std::max(entry, -entry)));
          }
        }
      }
    }
    S of[max_points][max_points][max_points] = {};
  };
  static constexpr table gains{};

  S by_point_[max_points * max_points * max_points];
  index_t count_ = 0;
};

}  // namespace gradkern::detail
