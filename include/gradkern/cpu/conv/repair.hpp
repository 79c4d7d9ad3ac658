// Keeps NaN and infinity local in weight gradients.
//
// The fast kernels multiply some cells of x by zeros that are not in the definition, or mix them
// in a transform. That is harmless unless a cell is not finite, and then the sum is not either. So
// each sum that comes out non-finite is taken again, term by term.
#pragma once

#include <cmath>

#include "gradkern/core/conv/phase.hpp"
#include "gradkern/cpu/conv/box.hpp"
#include "gradkern/cpu/simd.hpp"

namespace gradkern::detail {

/// False if one of `count` values, a multiple of the lanes, is not finite. Their sum can also
/// overflow, which only costs a needless repair.
template <class Arch, class S>
bool all_finite(const S* values, index_t count) {
  using io = simd<S, Arch>;
  constexpr int chains = 4;
  typename io::batch sum[chains];
  GRADKERN_UNROLL (j, chains) sum[j] = S{};
  index_t i = 0;
  for (; i + chains * io::lanes <= count; i += chains * io::lanes) {
    GRADKERN_UNROLL (j, chains) sum[j] += io::load(values + i + j * io::lanes);
  }
  for (; i < count; i += io::lanes) sum[0] += io::load(values + i);
  return xsimd::all(xsimd::isfinite((sum[0] + sum[1]) + (sum[2] + sum[3])));
}

/// One element of dw, summed over `cells` of sample `n`. `k` is a channel of dy, and `c` one of its
/// group in x.
template <class T>
double exact_weight_sum(const weight_problem<T>& p, index_t n, const spatial<progression>& cells,
                        index_t k, index_t c, const spatial<index_t>& tap) {
  volume<const T> dy = p.dy.cut(0, n, 1).cut(1, k, 1);
  volume<const T> x = p.x.cut(0, n, 1).cut(1, k / p.y_channels() * p.x_channels() + c, 1);
  for (std::size_t i = 0; i < 3; ++i) {
    const window_axis& axis = p.win.axes[i];
    const progression read{axis.input_at(cells[i].first, tap[i]), cells[i].step * axis.stride,
                           cells[i].count};
    const interval inside = steps_inside(read.first, read.step, read.count, p.x.sizes[i + 2]);
    dy = cut(dy, i + 2, cells[i].part(inside));
    x = cut(x, i + 2, read.part(inside));
  }
  double sum = 0;
  for_each_index(dy.extent(), [&](index_t d, index_t h, index_t w) {
    sum += double{widen(dy(0, 0, d, h, w))} * double{widen(x(0, 0, d, h, w))};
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

/// Takes each non-finite element of `partial` again. `positions(visit)` calls `visit(n, cells)`
/// for each piece of dy that the partial covers.
template <class T, class Positions>
void repair(const weight_problem<T>& p, const weight_block& block,
            const volume<accumulator_t<T>>& partial, const Positions& positions) {
  for (index_t k = 0; k < block[0].count; ++k) {
    for (index_t c = 0; c < block[1].count; ++c) {
      for_each_index(partial.extent(), [&](index_t d, index_t h, index_t w) {
        accumulator_t<T>& value = partial(k, c, d, h, w);
        if (std::isfinite(value)) return;
        double sum = 0;
        positions([&](index_t n, const spatial<progression>& cells) {
          if (std::isnan(sum)) return;  // it cannot change, and a diverged network should not crawl
          sum += exact_weight_sum(p, n, cells, block[0][k], block[1][c],
                                  {block[2][d], block[3][h], block[4][w]});
        });
        value = static_cast<accumulator_t<T>>(sum);
      });
    }
  }
}

/// The same, for a partial that covers `steps` of `boxes`.
template <class T>
void repair(const weight_problem<T>& p, const weight_block& block,
            const volume<accumulator_t<T>>& partial, const box_grid& boxes, interval steps) {
  repair(p, block, partial, [&](const auto& visit) {
    for (index_t step = steps.begin; step < steps.end; ++step) {
      const box b = boxes[step];
      const auto all = [&](std::size_t i) {
        return progression{b.cells[i].begin, 1, b.cells[i].size()};
      };
      for (index_t n = b.batch.begin; n < b.batch.end; ++n) visit(n, {all(0), all(1), all(2)});
    }
  });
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
