// What the CPU and the GPU both ask of a `resample_problem` to choose a kernel, and the simpler
// forms that they give it. A target's *window* is the box of sources that it reads.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <utility>

#include "gradkern/ops/resample/problem.hpp"

namespace gradkern::detail {

/// The same problem with its unit axes in front. Where the strides allow, its samples become
/// channels, so that kernels have one long run of planes.
template <class T>
resample_problem<T> simplified(resample_problem<T> p) {
  const auto on_both = [&](const auto& change) {
    change(p.source);
    change(p.target);
  };
  for (const std::size_t a : {1U, 2U, 1U}) {
    if (p.maps[a].in != 1 || !p.maps[a].is_identity()) continue;
    std::swap(p.maps[a - 1], p.maps[a]);
    on_both([&](auto& v) {
      std::swap(v.sizes[a + 1], v.sizes[a + 2]);
      std::swap(v.strides[a + 1], v.strides[a + 2]);
    });
  }
  const auto folds = [](const auto& v) {
    return v.sizes[1] == 1 || v.strides[0] == v.sizes[1] * v.strides[1];
  };
  if (!folds(p.source) || !folds(p.target)) return p;
  on_both([](auto& v) {
    if (v.sizes[1] == 1) v.strides[1] = v.strides[0];
    v.sizes[1] *= std::exchange(v.sizes[0], 1);
    v.strides[0] = 0;
  });
  return p;
}

/// Whether it is global pooling, or its gradient.
inline bool is_global(const spatial<axis_map>& maps) {
  return maps[0].is_global() && maps[1].is_global() && maps[2].is_global();
}

/// Global pooling over evenly spaced cells, as pooling over the width alone. Any other problem is
/// returned as it is.
template <class T>
resample_problem<T> flattened(const resample_problem<T>& p) {
  if (!is_global(p.maps)) return p;
  const auto flatten = [](auto& v) {
    for (std::size_t axis = 3; axis >= 2; --axis) {
      if (v.sizes[axis] == 1) continue;
      if (v.sizes[4] == 1) v.strides[4] = v.strides[axis];
      if (v.strides[axis] != v.sizes[4] * v.strides[4]) return false;
      v.sizes[4] *= std::exchange(v.sizes[axis], 1);
      v.strides[axis] = 0;
    }
    return true;
  };
  resample_problem<T> flat = p;
  if (!flatten(flat.source) || !flatten(flat.target)) return p;
  const auto& [d, h, w] = p.maps;
  flat.maps = {axis_map{}, axis_map{}, even_windows(d.in * h.in * w.in, 1)};
  flat.maps[2].fixed_divisor = d.divisor_of(0) * h.divisor_of(0) * w.divisor_of(0);
  for (axis_map& map : flat.maps) map.transposed = w.transposed;
  return flat;
}

inline bool is_uniform(const spatial<axis_map>& maps) {
  return maps[0].is_uniform() && maps[1].is_uniform() && maps[2].is_uniform();
}

/// The kernels for short windows add up each row of a window, and then the rows, in f32. These
/// limits bound that rounding error, and the size of their tables. Gradients may have more rows,
/// since the kernels for long windows compute unequal weights afresh for each target.
inline constexpr index_t max_axis_taps = 128;
inline constexpr index_t max_mean_rows = 128;
inline constexpr index_t max_window_rows = 1024;

/// Whether windows pass those limits. Those of global pooling always count as long.
inline bool has_long_windows(const spatial<axis_map>& maps) {
  const auto& [d, h, w] = maps;
  if (is_global(maps)) return !w.transposed;
  return std::max({d.taps(), h.taps(), w.taps()}) > max_axis_taps ||
         d.taps() * h.taps() > (is_uniform(maps) ? max_mean_rows : max_window_rows);
}

/// Whether channels lie closer together in memory than the cells of any spatial axis.
template <class T>
bool channels_lie_closest(const volume<T>& v) {
  for (std::size_t axis = 2; axis < 5; ++axis) {
    if (v.sizes[axis] > 1 && std::abs(v.strides[axis]) <= std::abs(v.strides[1])) return false;
  }
  return v.strides[1] != 0;
}

/// Cuts every long window along one axis into chunks, whose sums are added in order afterwards.
class window_chunks {
 public:
  /// At most `wanted` chunks, along the outermost axis that is long enough, or else the longest.
  window_chunks(const spatial<axis_map>& maps, index_t wanted) {
    index_t taps = 1;
    for (std::size_t a = 0; a < 3 && taps < wanted; ++a) {
      if (maps[a].taps() <= taps) continue;
      axis_ = static_cast<int>(a);
      taps = maps[a].taps();
    }
    if (taps == 1) return;
    constexpr index_t whole_vectors = 16;
    size_ = round_up(ceil_div(taps, wanted), axis_ == 2 ? whole_vectors : 1);
    count_ = ceil_div(taps, size_);
  }

  GRADKERN_HOST_DEVICE index_t count() const { return count_; }

  /// The part in one chunk of a window's `sources` along spatial axis `axis`. It may be empty.
  GRADKERN_HOST_DEVICE interval part(int axis, interval sources, index_t chunk) const {
    if (axis != axis_ || count_ == 1) return sources;
    const index_t first = sources.begin + chunk * size_;
    return intersect({first, first + size_}, sources);
  }

 private:
  int axis_ = 0;
  index_t size_ = 0;
  index_t count_ = 1;
};

}  // namespace gradkern::detail
