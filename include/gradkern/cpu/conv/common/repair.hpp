// Keeps NaN and infinity local in weight gradients.
//
// The width-lanes and depthwise kernels multiply some cells of x by zeros that the definition does
// not have: the lanes between rows of dy, and the outputs past a line's ends. That is harmless
// unless such a cell is not finite, which turns a sum that should not see it into NaN. So each sum
// that comes out as NaN is computed again, term by term.
#pragma once

#include <algorithm>
#include <cmath>

#include "gradkern/cpu/blocks/scan.hpp"
#include "gradkern/cpu/conv/pass.hpp"

namespace gradkern::detail {

/// The sum of the products of the row at `at` of two volumes.
template <class T>
double row_product(const source_volume<T>& x, const source_volume<T>& dy,
                   std::array<index_t, 5> at) {
  constexpr index_t most = 64;
  accumulator_t<T> left[most];
  accumulator_t<T> right[most];
  double sum = 0;
  for (; at[4] < dy.raw.sizes[4]; at[4] += most) {
    const index_t count = std::min(most, dy.raw.sizes[4] - at[4]);
    x.read_line(at, 4, count, left);
    dy.read_line(at, 4, count, right);
    for (index_t i = 0; i < count; ++i) sum += double{left[i]} * double{right[i]};
  }
  return sum;
}

/// One element of dw, summed by the definition over the positions in `b`. `k` is a channel of dy,
/// and `c` a channel of x within the same group. If a row of positions makes the sum NaN, it stops
/// there and records that row in `nan_row`.
template <class T>
double exact_weight_sum(const conv_weight_problem<T>& p, const weight_factors<T>& factors, box b,
                        index_t k, index_t c, const spatial<index_t>& tap, box& nan_row) {
  source_volume<T> x =
      factors.x.samples(b.batch).channels(in_group(k / p.y_channels(), p.x_channels(), {c, c + 1}));
  for (std::size_t i = 0; i < 3; ++i) {
    const window_axis& axis = p.win.axes[i];
    b.cells[i] =
        intersect(b.cells[i], axis.outputs_inside(tap[i], p.dy.sizes[i + 2], p.x.sizes[i + 2]));
    x.raw =
        x.raw.cut(i + 2, axis.input_at(b.cells[i].begin, tap[i]), b.cells[i].size(), axis.stride);
  }
  const source_volume<T> dy = cut(factors.dy, b).channels({k, k + 1});
  double sum = 0;
  for_each_index(
      {b.batch.size(), b.cells[0].size(), b.cells[1].size()}, [&](index_t n, index_t d, index_t h) {
        if (std::isnan(sum)) return;
        sum += row_product(x, dy, {n, 0, d, h, 0});
        const auto one = [](interval range, index_t i) {
          return interval{range.begin + i, range.begin + i + 1};
        };
        if (std::isnan(sum))
          nan_row = box{one(b.batch, n), {one(b.cells[0], d), one(b.cells[1], h), b.cells[2]}};
      });
  return sum;
}

/// The filters of dw that a partial sum holds.
struct weight_block {
  interval ks;  // channels of dy
  interval cs;  // channels of x, within their groups
};

template <class T>
volume<T> cut(const volume<T>& dw, const weight_block& block) {
  return dw.cut(0, block.ks).cut(1, block.cs);
}

/// Computes each NaN in `partial` again, as the sum over the boxes numbered `steps`.
template <class T>
void recompute_nans(const conv_weight_problem<T>& p, const weight_factors<T>& factors,
                    const weight_block& block, const volume<accumulator_t<T>>& partial,
                    const box_grid& boxes, interval steps) {
  // One true NaN spoils many sums. Trying the row that held the last one first settles most of them
  // at once, so that a diverged network does not slow to scalar speed.
  box nan_row{};
  for_each_index(partial.extent(), [&](index_t d, index_t h, index_t w) {
    for_each_index({1, block.ks.size(), block.cs.size()}, [&](index_t, index_t k, index_t c) {
      accumulator_t<T>& value = partial(k, c, d, h, w);
      const auto sum_over = [&](const box& b) {
        return exact_weight_sum(p, factors, b, block.ks.begin + k, block.cs.begin + c, {d, h, w},
                                nan_row);
      };
      if (!std::isnan(value) || std::isnan(sum_over(nan_row))) return;
      double sum = 0;
      for (index_t step = steps.begin; step < steps.end && !std::isnan(sum); ++step)
        sum += sum_over(boxes[step]);
      value = static_cast<accumulator_t<T>>(sum);
    });
  });
}

/// Repairs the partial sum of `block` over the boxes numbered `steps`. The memory under `partial`
/// has `size` elements, a whole number of vectors, and is scanned once if all of them are finite.
template <class Arch, class T>
void repair_non_finite(const conv_weight_problem<T>& p, const weight_factors<T>& factors,
                       const weight_block& block, const volume<accumulator_t<T>>& partial,
                       index_t size, const box_grid& boxes, interval steps) {
  if (!all_finite<Arch>(partial.data, size))
    recompute_nans(p, factors, block, partial, boxes, steps);
}

}  // namespace gradkern::detail
