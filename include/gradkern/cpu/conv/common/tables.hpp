// Builds the tables of offsets for a data pass's product, whose rows are targets and whose runs are
// taps.
#pragma once

#include <span>

#include "gradkern/cpu/blocks/patch.hpp"
#include "gradkern/cpu/ukernels/gemm.hpp"

namespace gradkern::detail {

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
