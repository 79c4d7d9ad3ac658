// The per-axis tables by which one kind of kernel serves both directions of a convolution.
//
// The target is the tensor that a pass writes, and the source the one that it reads. Going forward,
// every target uses every tap. Going backward with stride s, a target uses only the taps that land
// on a source cell, and which those are depends on its index modulo s. The targets of one residue
// are a phase, and each phase is a dense convolution, with no inserted zeros: the polyphase
// decomposition.
//
// With kernel 3, stride 2 and no padding, backward:
//
//   phase 0: dx[2i]     = dy[i - 1] w[2] + dy[i] w[0]
//   phase 1: dx[2i + 1] = dy[i] w[1]
#pragma once

#include <algorithm>
#include <numeric>

#include "gradkern/core/callback.hpp"
#include "gradkern/ops/conv/problem.hpp"

namespace gradkern::detail {

/// `first`, `first + step`, ...: `count` numbers.
struct progression {
  index_t first = 0;
  index_t step = 1;
  index_t count = 0;

  GRADKERN_HOST_DEVICE constexpr index_t operator[](index_t i) const { return first + i * step; }
  /// Members `range.begin`, `range.begin + every`, ... below `range.end`.
  constexpr progression part(interval range, index_t every = 1) const {
    return {(*this)[range.begin], step * every, ceil_div(range.size(), every)};
  }
};

/// Targets that share their taps. The `i`th target and the `j`th tap meet `source_at(i, j)`,
/// which grows with both.
struct phase {
  progression targets;
  progression taps;
  index_t source = 0;
  index_t source_per_target = 1;
  index_t source_per_tap = 1;

  GRADKERN_HOST_DEVICE constexpr index_t source_at(index_t i, index_t j) const {
    return source + i * source_per_target + j * source_per_tap;
  }
  constexpr phase with_targets(interval range, index_t every = 1) const {
    return {targets.part(range, every), taps, source_at(range.begin, 0), source_per_target * every,
            source_per_tap};
  }
  constexpr phase with_taps(interval range, index_t every = 1) const {
    return {targets, taps.part(range, every), source_at(0, range.begin), source_per_target,
            source_per_tap * every};
  }

  // Every `target_period()`th target and every `tap_period()`th tap move the source equally far.
  // Taking only those splits a strided or dilated phase into phases of unit stride and dilation.
  [[gnu::noinline]] constexpr index_t target_period() const {
    return source_per_tap / std::gcd(source_per_tap, source_per_target);
  }
  [[gnu::noinline]] constexpr index_t tap_period() const {
    return source_per_target / std::gcd(source_per_tap, source_per_target);
  }
};

/// Forward has one phase. Backward has one for each residue of the stride.
constexpr index_t phase_count(const window_axis& axis, direction way, index_t targets) {
  return std::min(targets, way == direction::forward ? 1 : axis.stride);
}

/// Phase number `index` of the targets in `range`. It may have no tap.
[[gnu::noinline]] constexpr phase phase_of(const window_axis& axis, direction way, interval range,
                                           index_t index) {
  if (way == direction::forward) {
    return {{range.begin, 1, range.size()},
            {0, 1, axis.kernel},
            axis.input_at(range.begin, 0),
            axis.stride,
            axis.dilation};
  }
  const index_t first = range.begin + index;
  const progression targets{first, axis.stride, ceil_div(range.end - first, axis.stride)};
  const index_t common = std::gcd(axis.stride, axis.dilation);
  const index_t period = axis.stride / common;
  // The last tap meets the lowest source, so the taps run backwards.
  index_t last = axis.kernel - 1;
  if (axis.dilation == 1) {  // no need to search a long stride
    const index_t excess = last - first - axis.padding;
    last -= excess - floor_div(excess, axis.stride) * axis.stride;
  }
  for (index_t tap = last; tap >= std::max<index_t>(axis.kernel - period, 0); --tap) {
    const index_t distance = first - axis.input_at(0, tap);
    if (distance % axis.stride != 0) continue;
    const index_t taps = tap / period + 1;
    return {targets, {tap, -period, taps}, distance / axis.stride, 1, axis.dilation / common};
  }
  return {targets, {}};
}

using phase_visitor = callback<void(const phase&)>;
using phases_visitor = callback<void(const spatial<phase>&)>;

[[gnu::noinline]] inline void for_each_phase(const window_axis& axis, direction way, interval range,
                                             phase_visitor visit) {
  for (index_t i = 0; i < phase_count(axis, way, range.size()); ++i)
    visit(phase_of(axis, way, range, i));
}

/// Cuts a phase wherever a tap enters or leaves a source of `size` cells, and gives `visit` each
/// piece with only the taps that fall inside. No kernel then needs to multiply by padding.
[[gnu::noinline]] inline void for_each_unpadded(const phase& whole, index_t size,
                                                phase_visitor visit) {
  for (index_t i = 0; i < whole.targets.count;) {
    index_t end = whole.targets.count;
    const auto taps_below = [&](index_t edge) {
      const index_t taps = std::clamp<index_t>(
          ceil_div(edge - whole.source_at(i, 0), whole.source_per_tap), 0, whole.taps.count);
      if (taps > 0) {
        end = std::min(end, ceil_div(edge - whole.source_at(0, taps - 1), whole.source_per_target));
      }
      return taps;
    };
    const interval inside{taps_below(0), taps_below(size)};
    visit(whole.with_targets({i, end}).with_taps(inside));
    i = end;
  }
}

/// Calls `visit` with each combination of one phase per axis, for the targets in `ranges`.
[[gnu::noinline]] inline void for_each_phase(const window& win, direction way,
                                             const spatial<interval>& ranges,
                                             phases_visitor visit) {
  for_each_phase(win.axes[0], way, ranges[0], [&](const phase& d) {
    for_each_phase(win.axes[1], way, ranges[1], [&](const phase& h) {
      for_each_phase(win.axes[2], way, ranges[2], [&](const phase& w) { visit({d, h, w}); });
    });
  });
}

/// The same, with each combination cut by `for_each_unpadded`. With `pads_rows`, rows stay whole.
[[gnu::noinline]] inline void for_each_unpadded_phase(const window& win, direction way,
                                                      const spatial<interval>& ranges,
                                                      const spatial<index_t>& source,
                                                      bool pads_rows, phases_visitor visit) {
  for_each_phase(win, way, ranges, [&](const spatial<phase>& whole) {
    for_each_unpadded(whole[0], source[0], [&](const phase& d) {
      for_each_unpadded(whole[1], source[1], [&](const phase& h) {
        if (pads_rows) return visit({d, h, whole[2]});
        for_each_unpadded(whole[2], source[2], [&](const phase& w) { visit({d, h, w}); });
      });
    });
  });
}

/// The number of tap (d, h, w) in a row-major kernel.
constexpr index_t tap_number(const window& win, index_t d, index_t h, index_t w) {
  return (d * win.axes[1].kernel + h) * win.axes[2].kernel + w;
}

/// Calls `visit(i, j, k)` for every index below `counts`, in row-major order.
template <class Visit>
[[gnu::always_inline]] inline void for_each_index(const spatial<index_t>& counts,
                                                  const Visit& visit) {
  for (index_t i = 0; i < counts[0]; ++i) {
    for (index_t j = 0; j < counts[1]; ++j) {
      for (index_t k = 0; k < counts[2]; ++k) visit(i, j, k);
    }
  }
}

constexpr spatial<index_t> target_counts(const spatial<phase>& p) {
  return {p[0].targets.count, p[1].targets.count, p[2].targets.count};
}
constexpr spatial<index_t> tap_counts(const spatial<phase>& p) {
  return {p[0].taps.count, p[1].taps.count, p[2].taps.count};
}
constexpr index_t product(const spatial<index_t>& counts) {
  return counts[0] * counts[1] * counts[2];
}

/// The cells of `v` along `axis` that `cells` names.
template <class T>
volume<T> cut(const volume<T>& v, std::size_t axis, const progression& cells) {
  return v.cut(axis, cells.first, cells.count, cells.step);
}

}  // namespace gradkern::detail
