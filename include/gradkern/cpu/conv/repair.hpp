// Keeps NaN and infinity local in weight gradients.
//
// The fast kernels multiply some cells of x by zeros that are not in the definition, or mix them
// in a transform. That is harmless unless a cell is not finite, and then the sum is not either. So
// each sum that comes out non-finite is taken again, term by term.
#pragma once

#include <cmath>

#include "gradkern/cpu/conv/box.hpp"
#include "gradkern/cpu/conv/phase.hpp"
#include "gradkern/cpu/simd.hpp"

namespace gradkern::detail {

/// False if one of `count` values, a multiple of the lanes, is not finite. Their sum can also
/// overflow, which only costs a needless repair.
template <class Arch, class S>
bool all_finite(const S* values, index_t count) {
  using io = simd<S, Arch>;
  constexpr int chains = 4;
  typename io::batch sum[chains];
  unroll<chains>([&](auto j) GRADKERN_INLINE { sum[j] = S{}; });
  index_t i = 0;
  for (; i + chains * io::lanes <= count; i += chains * io::lanes) {
    unroll<chains>([&](auto j) GRADKERN_INLINE { sum[j] += io::load(values + i + j * io::lanes); });
  }
  for (; i < count; i += io::lanes) sum[0] += io::load(values + i);
  return xsimd::all(xsimd::isfinite((sum[0] + sum[1]) + (sum[2] + sum[3])));
}

/// One element of dw, summed over the positions of dy in `b`. `k` is a channel of dy, and `c` one
/// of its group in x.
template <class T>
double exact_weight_sum(const weight_problem<T>& p, const box& b, index_t k, index_t c,
                        const spatial<index_t>& tap) {
  volume<const T> dy = p.dy.cut(0, b.batch).cut(1, k, 1);
  volume<const T> x = p.x.cut(0, b.batch).cut(1, k / p.y_channels() * p.x_channels() + c, 1);
  for (std::size_t i = 0; i < 3; ++i) {
    const window_axis& axis = p.win.axes[i];
    const interval cells =
        intersect(b.cells[i], axis.outputs_inside(tap[i], p.dy.sizes[i + 2], p.x.sizes[i + 2]));
    dy = dy.cut(i + 2, cells);
    x = x.cut(i + 2, axis.input_at(cells.begin, tap[i]), cells.size(), axis.stride);
  }
  double sum = 0;
  for_each_index({dy.sizes[0], dy.sizes[2], dy.sizes[3]}, [&](index_t n, index_t d, index_t h) {
    for (index_t w = 0; w < dy.sizes[4] && !std::isnan(sum); ++w) {
      sum += double{widen(dy(n, 0, d, h, w))} * double{widen(x(n, 0, d, h, w))};
    }
  });
  return sum;
}

/// The elements of dw that a partial sum holds, along each of dw's axes.
using weight_block = std::array<progression, 5>;

template <class T>
volume<T> cut(volume<T> dw, const weight_block& block) {
  for (std::size_t axis = 0; axis < 5; ++axis) dw = cut(dw, axis, block[axis]);
  return dw;
}

/// Takes each non-finite element of `partial` again, over boxes `box_at(i)` for `i` in `steps`.
template <class T, class BoxAt>
void repair(const weight_problem<T>& p, const weight_block& block,
            const volume<accumulator_t<T>>& partial, interval steps, const BoxAt& box_at) {
  for (index_t k = 0; k < block[0].count; ++k) {
    for (index_t c = 0; c < block[1].count; ++c) {
      for_each_index(partial.extent(), [&](index_t d, index_t h, index_t w) {
        accumulator_t<T>& value = partial(k, c, d, h, w);
        if (std::isfinite(value)) return;
        double sum = 0;
        for (index_t i = steps.begin; i < steps.end && !std::isnan(sum); ++i) {
          sum += exact_weight_sum(p, box_at(i), block[0][k], block[1][c],
                                  {block[2][d], block[3][h], block[4][w]});
        }
        value = static_cast<accumulator_t<T>>(sum);
      });
    }
  }
}

/// Channels `ks` of dy by channels `cs` of their groups, with every tap.
inline weight_block with_every_tap(const window& win, interval ks, interval cs) {
  return {{{ks.begin, 1, ks.size()},
           {cs.begin, 1, cs.size()},
           {0, 1, win.axes[0].kernel},
           {0, 1, win.axes[1].kernel},
           {0, 1, win.axes[2].kernel}}};
}

}  // namespace gradkern::detail
