// Builds the tables of offsets for a data pass's product, whose rows are targets and whose runs are
// taps.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "gradkern/cpu/blocks/patch.hpp"
#include "gradkern/cpu/ukernels/gemm.hpp"

namespace gradkern::detail {

/// About how many targets of an axis each meet the padding in a way of their own.
inline double border_targets(const window_axis& axis, direction way) {
  const auto padding = static_cast<double>(axis.padding + axis.padding_end);
  const auto most = static_cast<double>(2 * (axis.kernel - 1));
  // Backward, the border is the part of the window that the padding does not cover.
  const double border = way == direction::forward
                            ? padding / static_cast<double>(std::max(axis.stride, axis.dilation))
                            : most - padding / static_cast<double>(axis.dilation);
  return std::clamp(border, 0.0, most);
}

/// The samples that it takes to fill a tile, once the border has cut each into many products.
[[gnu::noinline]] inline index_t samples_for_tile(const window& win, direction way,
                                                  const spatial<index_t>& targets) {
  double rows = 1;
  for (std::size_t i = 0; i < 3; ++i)
    rows *= std::max(static_cast<double>(targets[i]) / (1 + border_targets(win.axes[i], way)), 1.0);
  return static_cast<index_t>(std::ceil(8 / rows));
}

/// Lists a run for each tap of `part`: its offset in `source`, and in weights whose taps lie
/// `tap_pitch` apart.
template <class S>
[[gnu::noinline]] std::span<gemm_run> list_taps(const window& win, const spatial<phase>& part,
                                                const patch<S>& source, index_t tap_pitch,
                                                gemm_run* runs) {
  gemm_run* next = runs;
  const auto offset = [&](std::size_t axis, index_t tap) {
    return source.tap_offset(part[axis], axis, tap);
  };
  for (index_t d = 0; d < part[0].taps.count; ++d) {
    for (index_t h = 0; h < part[1].taps.count; ++h) {
      const gemm_run row{offset(0, d) + offset(1, h),
                         tap_number(win, part[0].taps[d], part[1].taps[h], 0)};
      for (index_t w = 0; w < part[2].taps.count; ++w) {
        *next++ = {row.a + offset(2, w), (row.b + part[2].taps[w]) * tap_pitch};
      }
    }
  }
  return {runs, next};
}

/// Lists a row for each target of `part`: its offset in `source`, and in `sums`, which hold the box
/// `b`.
template <class S>
[[gnu::noinline]] std::span<const gemm_row> list_targets(const spatial<phase>& part, const box& b,
                                                         const patch<S>& source,
                                                         const volume<S>& sums, gemm_row* rows) {
  spatial<gemm_row> step{};
  index_t first = 0;
  for (std::size_t i = 0; i < 3; ++i) {
    step[i] = {source.target_step(part[i], i), part[i].targets.step * sums.strides[i + 2]};
    first += (part[i].targets.first - b.cells[i].begin) * sums.strides[i + 2];
  }
  gemm_row* next = rows;
  for (index_t n = 0; n < b.batch.size(); ++n) {
    const gemm_row start{n * source.cells.strides[0], first + n * sums.strides[0]};
    for_each_index(target_counts(part), [&](index_t d, index_t h, index_t w) {
      *next++ = {start.a + d * step[0].a + h * step[1].a + w * step[2].a,
                 start.c + d * step[0].c + h * step[1].c + w * step[2].c};
    });
  }
  return {rows, next};
}

}  // namespace gradkern::detail
