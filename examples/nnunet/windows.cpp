// The windows form a grid, and the Gaussian is a product of one for each axis. So a window's share
// of a voxel is such a product too, and no volume of summed weights is needed.
#include "nnunet/windows.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <vector>

namespace nnunet {
namespace {

/// Where a window meets the scan, along one axis.
struct placement {
  index_t in_scan;           ///< the first voxel that they have in common, as the scan counts it
  index_t in_window;         ///< and as the window does
  gk::tensor<float> shares;  ///< of each such voxel. Over a voxel's windows they add up to 1
};

/// Spreads windows of `side` evenly over an axis of `size`.
std::vector<placement> place_windows(index_t size, index_t side) {
  const index_t length = std::min(size, side);
  const index_t padding = (side - length) / 2;
  const index_t steps = (2 * (size - length) + side - 1) / side;
  const double step = steps > 0 ? static_cast<double>(size - side) / static_cast<double>(steps) : 0;
  const auto gaussian = [&](index_t i) {
    const index_t off_centre = padding + i - side / 2;
    const double deviations = 8 * static_cast<double>(off_centre) / static_cast<double>(side);
    return std::exp(-deviations * deviations / 2);
  };

  std::vector<placement> windows;
  const gk::tensor<double> total({size});
  for (index_t n = 0; n <= steps; ++n) {
    const index_t start = std::lrint(step * static_cast<double>(n));  // ties to even, as in NumPy
    windows.push_back({start, padding, gk::tensor<float>({length})});
    for (index_t i = 0; i < length; ++i) total(start + i) += gaussian(i);
  }
  for (const placement& window : windows) {
    for (index_t i = 0; i < length; ++i) {
      window.shares(i) = static_cast<float>(gaussian(i) / total(window.in_scan + i));
    }
  }
  return windows;
}

/// One window of the grid.
struct box {
  const placement &depth, &height, &width;

  /// The voxels that the scan and the window have in common, of a tensor that is like the one or
  /// the other: `start` is `&placement::in_scan` or `&placement::in_window`.
  gk::view<float> common(gk::view<float> volume, index_t placement::*start) const {
    int axis = -3;
    for (const placement* along : {&depth, &height, &width}) {
      volume = volume.slice(axis++, along->*start, along->*start + along->shares.size());
    }
    return volume;
  }
};

/// Adds a window's share of its `logits` to the scan's `sum`. Both are channels-last.
void blend(const box& place, const gk::view<float>& logits, const gk::view<float>& sum) {
  const gk::view<float> from = place.common(logits, &placement::in_window);
  const gk::view<float> to = place.common(sum, &placement::in_scan);
  const index_t classes = sum.size(1);
  const auto [depth, height, width] = extent_of(from);
  for (index_t d = 0; d < depth; ++d) {
    for (index_t h = 0; h < height; ++h) {
      const float row_share = place.depth.shares(d) * place.height.shares(h);
      const float* term = &from(0, 0, d, h, 0);
      float* total = &to(0, 0, d, h, 0);
      for (index_t w = 0; w < width; ++w) {
        const float share = row_share * place.width.shares(w);
        for (index_t c = 0; c < classes; ++c) *total++ += share * *term++;
      }
    }
  }
}

}  // namespace

gk::tensor<float> predict_by_windows(predictor& net, const gk::view<float>& scan,
                                     const triple& window, index_t classes) {
  const std::vector<placement> depths = place_windows(scan.size(0), window[0]);
  const std::vector<placement> heights = place_windows(scan.size(1), window[1]);
  const std::vector<placement> widths = place_windows(scan.size(2), window[2]);
  const std::size_t count = depths.size() * heights.size() * widths.size();

  const gk::tensor<float> input(window);  // every window fills the same part, and leaves the zeros
  const gk::tensor<float> logits(volume_shape(classes, window), gk::channels_last);
  gk::tensor<float> sum(volume_shape(classes, extent_of(scan)), gk::channels_last);
  std::size_t done = 0;
  for (const placement& depth : depths) {
    for (const placement& height : heights) {
      for (const placement& width : widths) {
        const box place{depth, height, width};
        gk::copy(place.common(scan, &placement::in_scan),
                 place.common(input, &placement::in_window));
        const double seconds = net.predict(input.reshape(volume_shape(1, window)), logits);
        blend(place, logits, sum);
        std::printf("window %zu of %zu: %.1f ms in the network\n", ++done, count, 1e3 * seconds);
        std::fflush(stdout);
      }
    }
  }
  return sum;
}

}  // namespace nnunet
