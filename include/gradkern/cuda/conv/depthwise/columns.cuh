// A tensor as columns. A thread slides along one axis, the *rows*, and keeps a strip of them in
// registers. The other two spatial axes, `a` and `b`, name its column, together with the channel
// and the sample. arrange.cuh decides which axis plays which part.
#pragma once

#include <algorithm>

#include "gradkern/cuda/index.cuh"

namespace gradkern::detail::gpu::depthwise {

/// The coordinates of a column, or the extents of a set of columns. `member` is a channel within
/// its group. In the weights `member` is the target's channel, `n` is the source's, and `a` and `b`
/// are taps.
struct column_index {
  int group = 0, member = 0, n = 0, a = 0, b = 0;

  GRADKERN_HOST_DEVICE column_index operator+(const column_index& c) const {
    return {group + c.group, member + c.member, n + c.n, a + c.a, b + c.b};
  }
  GRADKERN_HOST_DEVICE bool is_below(const column_index& c) const {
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

/// `ceil_div` for positive numbers that fit an `int`.
constexpr int ceil_div_int(int size, int piece) {
  return (size + piece - 1) / piece;
}

/// The smallest piece that cuts `size` into as few pieces as `most` does.
constexpr int even_piece(int size, int most) {
  return ceil_div_int(size, ceil_div_int(size, std::max(most, 1)));
}

/// A tensor as columns of rows.
template <class T>
struct column_view {
  T* data = nullptr;
  column_index sizes;
  int rows = 0;
  struct {
    int group, member, n, a, b, row;
  } strides{};
  bool channels_last = false;  // neighbouring channels lie closer than neighbours in space

  __device__ __forceinline__ T* at(const column_index& c, int row) const {
    return data + (index_t{c.group} * strides.group + index_t{c.member} * strides.member +
                   index_t{c.n} * strides.n + index_t{c.a} * strides.a + index_t{c.b} * strides.b +
                   index_t{row} * strides.row);
  }
};

}  // namespace gradkern::detail::gpu::depthwise
