// How much Winograd's transforms magnify rounding errors, for the guard.
#pragma once

#include <algorithm>
#include <cmath>

#include "gradkern/cpu/conv/winograd/tiling.hpp"
#include "gradkern/cpu/simd.hpp"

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
  /// Adds the share of one row of a subkernel's points, which lie `pitch` apart, to the `mixed`
  /// magnitudes of `filters` filters.
  static void add_row(const subkernel& sub, index_t row, const S* points, index_t pitch,
                      index_t filters, S* mixed) {
    const auto& [deep, high, wide] = sub.parts;
    const auto along = [](const winograd_part& part) {
      return gains.of[part.points() - 1][part.taps() - 1];
    };
    const batch of_row(share * along(deep)[row / high.points()] * along(high)[row % high.points()]);
    // Points beyond the last have a gain of zero, and read the last one again.
    batch by_point[max_points];
    const S* from[max_points];
    GRADKERN_UNROLL (w, max_points) {
      by_point[w] = of_row * along(wide)[w];
      from[w] = points + std::min<index_t>(w, wide.points() - 1) * pitch;
    }
    for (index_t i = 0; i < filters; i += io::lanes) {
      batch sum = row > 0 ? io::load(mixed + i) : batch(S{});
      GRADKERN_UNROLL (w, max_points)
        sum = xsimd::fma(by_point[w], xsimd::abs(io::load(from[w] + i)), sum);
      io::store(mixed + i, sum);
    }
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
};

}  // namespace gradkern::detail
