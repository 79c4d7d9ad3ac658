// Checks a pooling call, and describes it to a back end.
#pragma once

#include <optional>

#include "gradkern/core/call.hpp"
#include "gradkern/core/window.hpp"
#include "gradkern/ops/pool/params.hpp"

namespace gradkern::detail {

/// The index of a window that holds no input cell.
inline constexpr index_t no_index = -1;

/// y is the maximum of each window of x, and `indices`, if given, is its position.
template <class T>
struct pool_forward {
  const char* operation;
  spatial<window_axis> axes;
  volume<const T> x;
  volume<T> y;
  std::optional<volume<index_t>> indices;
};

/// dx sums each dy at its window's winner, which is found again in x.
template <class T>
struct pool_backward_from_input {
  const char* operation;
  spatial<window_axis> axes;
  volume<const T> dy;
  volume<const T> x;
  volume<T> dx;
};

/// dx sums each dy at its index, which may name any cell, or lie outside the volume and be skipped.
template <class T>
struct pool_backward_from_indices {
  const char* operation;
  spatial<window_axis> axes;
  volume<const T> dy;
  volume<const index_t> indices;
  volume<T> dx;
};

inline window pool_window(const char* operation, const char* name, const shape& in,
                          const pool_params& params) {
  const int rank = spatial_rank(operation, name, in);
  if (!params.kernel.is_set()) {
    refuse(operation, "kernel is not set, but pooling needs one, such as {.kernel = 2}");
  }
  return make_window(operation, rank,
                     {.kernel = params.kernel,
                      .stride = params.stride.is_set() ? params.stride : params.kernel,
                      .dilation = params.dilation,
                      .padding = params.padding,
                      .padding_end = params.padding_end});
}

/// The window that pools `in` to `out`. Refuses the call if `params` gives another size.
inline spatial<window_axis> check_pool(const char* operation, const operand& in, const operand& out,
                                       const pool_params& params) {
  const shape& sizes = in.memory.sizes;
  const window w = pool_window(operation, in.name, sizes, params);
  const shape expected = windowed_shape(operation, in.name, sizes, w, params.ceil_mode);
  if (out.memory.sizes != expected) {
    refuse(operation, out.name, " is ", out.memory.sizes, ", but ", in.name, " ", sizes, " with ",
           w, params.ceil_mode ? ", ceil_mode" : "", " gives ", expected);
  }
  return w.axes;
}

template <class T, backend On>
pool_forward<T> describe_pool(const char* operation, const On& on, const input<T>& x,
                              const view<T>& y, const optional_view<index_t>& indices,
                              const pool_params& params) {
  const auto axes = check_pool(operation, {"x", x}, {"y", y}, params);
  if (indices) expect_shape(operation, "indices", indices->sizes(), y.sizes());
  check_memory(operation, on, {{"x", x}}, {{"y", y}, {"indices", indices}});
  return {operation, axes, lift(x), lift(y),
          indices ? std::optional(lift(*indices)) : std::nullopt};
}

template <class T, backend On>
pool_backward_from_input<T> describe_pool_backward(const char* operation, const On& on,
                                                   const input<T>& dy, const input<T>& x,
                                                   const view<T>& dx, const pool_params& params) {
  const auto axes = check_pool(operation, {"x", x}, {"dy", dy}, params);
  expect_shape(operation, "dx", dx.sizes(), x.sizes());
  check_memory(operation, on, {{"dy", dy}, {"x", x}}, {{"dx", dx}});
  return {operation, axes, lift(dy), lift(x), lift(dx)};
}

template <class T, backend On>
pool_backward_from_indices<T> describe_pool_backward(const char* operation, const On& on,
                                                     const input<T>& dy,
                                                     const view<const index_t>& indices,
                                                     const view<T>& dx, const pool_params& params) {
  const auto axes = check_pool(operation, {"dx", dx}, {"dy", dy}, params);
  expect_shape(operation, "indices", indices.sizes(), dy.sizes());
  check_memory(operation, on, {{"dy", dy}, {"indices", indices}}, {{"dx", dx}});
  return {operation, axes, lift(dy), lift(indices), lift(dx)};
}

/// The offset of the cell that comes `position`th in row-major order in one (n, c) volume.
template <class T>
index_t offset_of_position(const volume<T>& v, index_t position) {
  const index_t row = position / v.sizes[4];
  return v.offset(0, 0, row / v.sizes[3], row % v.sizes[3], position % v.sizes[4]);
}

}  // namespace gradkern::detail
