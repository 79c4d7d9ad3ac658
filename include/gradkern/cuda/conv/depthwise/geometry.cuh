// A convolution as columns. A thread slides along one axis, the rows, and keeps a strip of them in
// registers. The other two, `a` and `b`, name its column, as do the channel and the batch.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "gradkern/cuda/index.cuh"
#include "gradkern/ops/conv/problem.hpp"

namespace gradkern::detail::gpu::depthwise {

/// Names a column, or counts columns. `member` is a channel within its group. In the weights it is
/// the target's channel, `n` is the source's, and `a` and `b` are taps.
struct cell {
  int group = 0, member = 0, n = 0, a = 0, b = 0;

  GRADKERN_HOST_DEVICE cell operator+(const cell& c) const {
    return {group + c.group, member + c.member, n + c.n, a + c.a, b + c.b};
  }
  GRADKERN_HOST_DEVICE bool is_below(const cell& c) const {
    return group < c.group && member < c.member && n < c.n && a < c.a && b < c.b;
  }
  index_t count() const { return index_t{group} * member * n * a * b; }
};

/// Whether 0 <= i < size.
__device__ __forceinline__ bool is_within(int i, int size) {
  return static_cast<unsigned>(i) < static_cast<unsigned>(size);
}

GRADKERN_HOST_DEVICE inline int as_int(const divisor& d) {
  return static_cast<int>(d.value());
}

/// How many of 0, step, 2 * step, ... lie below `end`.
__device__ __forceinline__ int steps_below(int end, const divisor& step) {
  return step.quotient(max(end, 0) + as_int(step) - 1);
}

/// `ceil_div` of small positive numbers.
constexpr int pieces(int size, int piece) {
  return (size + piece - 1) / piece;
}

/// The smallest piece that cuts `size` into as few pieces as `most` does.
constexpr int even_piece(int size, int most) {
  return pieces(size, pieces(size, std::max(most, 1)));
}

/// A tensor as columns of rows.
template <class T>
struct operand {
  T* data = nullptr;
  cell sizes;
  int rows = 0;
  struct {
    int group, member, n, a, b, row;
  } strides{};
  bool channels_last = false;  // neighbouring channels lie closer than neighbours in space

  __device__ __forceinline__ T* at(const cell& c, int row) const {
    return data + (index_t{c.group} * strides.group + index_t{c.member} * strides.member +
                   index_t{c.n} * strides.n + index_t{c.a} * strides.a + index_t{c.b} * strides.b +
                   index_t{row} * strides.row);
  }
};

/// A tap, and the source that it meets.
struct reach {
  int tap, source;
};

/// One axis in either direction. Backward is forward with the kernel flipped, over a source whose
/// cells are spread a stride apart: tap `j` of target `t` meets source
/// `(t * stride + j * dilation + shift) / spread - lead`, where that is a whole number.
struct axis {
  int taps = 1, stride = 1, dilation = 1, shift = 0, lead = 0;
  divisor spread;
  int tap_step = 1, source_step = 1;  // from one tap that meets a source to the next

  axis() = default;
  axis(const window_axis& w, direction way)
      : taps(static_cast<int>(w.kernel)), dilation(static_cast<int>(w.dilation)) {
    const bool forward = way == direction::forward;
    const index_t gap = forward ? 1 : w.stride;
    const index_t padding = forward ? w.padding : w.span() - 1 - w.padding;
    const index_t common = std::gcd(gap, w.dilation);
    stride = static_cast<int>(forward ? w.stride : 1);
    lead = static_cast<int>(ceil_div(padding, gap));
    shift = static_cast<int>(lead * gap - padding);
    spread = gap;
    tap_step = static_cast<int>(gap / common);
    source_step = static_cast<int>(w.dilation / common);
  }

  /// The first tap of `target`, or one past the last if it has none.
  __device__ __forceinline__ reach first(int target) const {
    int position = target * stride + shift;
    if (spread.value() == 1) return {0, position - lead};
    for (int tap = 0; tap < taps; ++tap, position += dilation) {
      int source = position;
      if (spread.peel(source) == 0) return {tap, source - lead};
    }
    return {taps, 0};
  }
  __device__ __forceinline__ reach next(reach r) const {
    return {r.tap + tap_step, r.source + source_step};
  }

  // The targets from `target` on, `count` of them, meet only the sources that these two give.
  __device__ __forceinline__ int lowest_source(int target) const {
    return max(spread.quotient(target * stride + shift) - lead, 0);
  }
  int sources_met(int count, int sources) const {
    const int length = (count - 1) * stride + (taps - 1) * dilation;
    return std::min(pieces(length, as_int(spread)) + 1, sources);
  }
};

/// The axis of the rows, taken apart into convolutions with no stride and no dilation. Every
/// `classes`th target and every `tap_period`th tap both move the source by `step` cells. So a class
/// of targets is the sum of one plain convolution for each of its `sets` of taps.
struct row_axis : axis {
  int classes = 1, sets = 1;
  int class_rows = 1, set_taps = 1;  // of the largest
  divisor target_period, tap_period, step;

  row_axis() = default;
  row_axis(const window_axis& w, direction way, int targets) : axis(w, way) {
    const int common = std::gcd(stride, source_step);
    const int period = as_int(spread) * source_step / common;
    const int taps_apart = tap_step * stride / common;
    classes = std::min(period, targets);
    sets = std::min(stride / common, taps);
    step = stride / common * source_step;
    class_rows = pieces(targets, period);
    set_taps = pieces(taps, taps_apart);
    target_period = period;
    tap_period = taps_apart;
  }

  /// Target number `i` of a class.
  __device__ __forceinline__ int target(int target_class, int i) const {
    return target_class + i * as_int(target_period);
  }
  /// The taps in the set that starts with `tap`.
  __device__ __forceinline__ int taps_from(int tap) const {
    return steps_below(taps - tap, tap_period);
  }
};

struct geometry {
  axis a, b;
  row_axis rows;
};

/// A pass as columns. For a weight gradient, x is the source and dy the target.
template <class Source, class Weight, class Target>
struct layer : geometry {
  operand<Source> source;
  operand<Weight> weights;
  operand<Target> target;
};
template <class T>
using gather_layer = layer<const T, const T, T>;
template <class T>
using weight_layer = layer<const T, T, const T>;

}  // namespace gradkern::detail::gpu::depthwise
