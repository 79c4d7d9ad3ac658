// The form in which convolution and pooling kernels see a tensor.
//
// Tensors with one or two spatial axes are lifted to three by unit axes in front, so kernels know
// only depth, height and width.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>

#include "gradkern/core/view.hpp"

namespace gradkern::detail {

/// One value for each of depth, height and width.
template <class T>
using spatial = std::array<T, 3>;

/// A view lifted to five axes: two leading ones (N and C, or a weight's two), then depth, height
/// and width. An axis of size 1 has stride 0. So has every axis of an empty view, whose pointer may
/// be null and so must not move.
template <class T>
struct volume {
  T* data = nullptr;
  std::array<index_t, 5> sizes{};
  std::array<index_t, 5> strides{};

  spatial<index_t> extent() const { return {sizes[2], sizes[3], sizes[4]}; }
  index_t positions() const { return sizes[2] * sizes[3] * sizes[4]; }
  index_t size() const { return sizes[0] * sizes[1] * positions(); }
  index_t offset(index_t n, index_t c, index_t d, index_t h, index_t w) const {
    return n * strides[0] + c * strides[1] + d * strides[2] + h * strides[3] + w * strides[4];
  }
  T& operator()(index_t n, index_t c, index_t d, index_t h, index_t w) const {
    return data[offset(n, c, d, h, w)];
  }
  /// The `count` cells `first`, `first + step`, ... along `axis`.
  volume cut(std::size_t axis, index_t first, index_t count, index_t step = 1) const {
    volume part = *this;
    part.sizes[axis] = count;
    part.strides[axis] *= count > 1 ? step : 0;
    if (count > 0 && data != nullptr) part.data += first * strides[axis];
    return part;
  }
  volume cut(std::size_t axis, interval range) const {
    return cut(axis, range.begin, range.size());
  }
  template <std::same_as<const T> Const>
  operator volume<Const>() const {
    return {data, sizes, strides};
  }
};

template <class T>
[[gnu::noinline]] volume<T> lift(const view<T>& v) {
  volume<T> lifted{v.data(), {1, 1, 1, 1, 1}, {}};
  for (int axis = 0; axis < v.rank(); ++axis) {
    const auto to = static_cast<std::size_t>(axis < 2 ? axis : axis + 5 - v.rank());
    lifted.sizes[to] = v.size(axis);
    lifted.strides[to] = v.size(axis) > 1 && !v.empty() ? v.stride(axis) : 0;
  }
  return lifted;
}

}  // namespace gradkern::detail
