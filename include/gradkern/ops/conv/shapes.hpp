// The sizes that a convolution takes and gives.
#pragma once

#include <algorithm>

#include "gradkern/core/window.hpp"
#include "gradkern/ops/conv/params.hpp"

namespace gradkern {
namespace detail {

/// The sizes of an argument, with its name for errors.
struct named_shape {
  const char* name;
  shape sizes;
};

inline std::string to_string(const named_shape& argument) {
  return message(argument.name, " ", argument.sizes);
}

/// Kernels round sizes up to whole tiles and multiply counts of channels, which must not overflow.
/// No machine holds a tensor near these limits.
inline void check_layer_sizes(const char* operation, const named_shape& given) {
  check_sizes(operation, given.name, given.sizes, 48);
  if (given.sizes.rank() > 1 && given.sizes[1] > index_t{1} << 32) {
    refuse(operation, given.name, " is ", given.sizes, ", but may have at most 2^32 channels");
  }
}

inline void check_groups(const char* operation, index_t groups) {
  if (groups < 1) refuse(operation, "groups is ", groups, ", but must be 1 or more");
  // The number is not quoted, since it may have been saturated.
  if (groups > max_extent) refuse(operation, "groups is over 2^56, but must divide the channels");
}

/// The window of a layer with input `x` and weight `w`, plain or transposed.
inline window conv_window(const char* operation, const named_shape& x, const named_shape& w,
                          const conv_params& params) {
  const int rank = spatial_rank(operation, x.name, x.sizes);
  check_layer_sizes(operation, x);
  check_layer_sizes(operation, w);
  if (w.sizes.rank() != x.sizes.rank()) {
    refuse(operation, w.name, " is ", w.sizes, ", but must have ", rank + 2, " axes, like ", x,
           ", which starts with N and C");
  }
  check_groups(operation, params.groups);
  if (w.sizes[0] % params.groups != 0 || x.sizes[1] % params.groups != 0) {
    refuse(operation, "groups is ", params.groups, ", but must divide axis 1 of ", x,
           " and axis 0 of ", w);
  }
  shape kernel;
  for (int axis = 2; axis < w.sizes.rank(); ++axis) kernel.push_back(w.sizes[axis]);
  const window win =
      make_window(operation, rank,
                  {kernel, params.stride, params.dilation, params.padding, params.padding_end});
  // Time and scratch grow with the taps. Memory bounds those of a real w, but not an empty one's.
  if (w.sizes.count() == 0 && win.taps() > index_t{1} << 16) {
    refuse(operation, w.name, " is ", w.sizes, ", but with no channel may have at most 2^16 taps");
  }
  // Kernels step through the padding in elements of a tensor, and those offsets must not overflow.
  for (const window_axis& axis : win.axes) {
    if (const index_t most = std::max(axis.padding, axis.padding_end); most > index_t{1} << 30) {
      refuse(operation, "a padding is ", most, ", but must be at most 2^30");
    }
  }
  return win;
}

/// The sizes of the result of a plain layer.
inline shape conv_result(const char* operation, const named_shape& x, const named_shape& w,
                         const window& win, index_t groups) {
  if (w.sizes[1] != x.sizes[1] / groups) {
    refuse(operation, w.name, " is ", w.sizes, ", but ", x, " with groups ", groups, " needs ",
           x.sizes[1] / groups,
           " on its axis 1. Sizes are N, C, spatial in any layout, and a depthwise layer has "
           "groups = C");
  }
  shape y = windowed_shape(operation, x.name, x.sizes, win);
  y[1] = w.sizes[0];
  check_layer_sizes(operation, {"the result", y});
  return y;
}

/// The result of a transposed layer before output padding, whose sizes may still be negative.
inline shape transposed_result(const char* operation, const named_shape& x, const named_shape& w,
                               const window& win, index_t groups) {
  if (w.sizes[0] != x.sizes[1]) {
    refuse(operation, w.name, " is ", w.sizes, ", but ", x, " needs ", x.sizes[1],
           " on its axis 0");
  }
  bool fits = product_fits(w.sizes[1], groups);
  shape y = x.sizes;
  for (int axis = 2; axis < y.rank() && fits; ++axis) {
    const window_axis& a = win.of_tensor_axis(axis);
    if (y[axis] < 1) refuse(operation, x.name, " is ", x.sizes, ", but needs a cell on each axis");
    fits = product_fits(y[axis], a.stride);
    if (fits) y[axis] = (y[axis] - 1) * a.stride + a.span() - a.padding - a.padding_end;
  }
  if (!fits) refuse(operation, "the result of ", x, " with ", win, " overflows the limit of 2^56");
  y[1] = w.sizes[1] * groups;
  return y;
}

constexpr index_t most_output_padding(const window_axis& axis) {
  return std::max(axis.stride, axis.dilation) - 1;
}

enum class layer_kind { plain, transposed };

/// A layer's three tensors, or their gradients.
struct layer_shapes {
  layer_kind kind;
  named_shape x, w, y;
};

/// Checks that the three belong together, and gives the layer's window.
inline window check_layer(const char* operation, const layer_shapes& layer,
                          const conv_params& params) {
  const auto& [kind, x, w, y] = layer;
  const window win = conv_window(operation, x, w, params);
  const shape least = kind == layer_kind::plain
                          ? conv_result(operation, x, w, win, params.groups)
                          : transposed_result(operation, x, w, win, params.groups);
  shape most = least;
  bool fits = y.sizes.rank() == least.rank();
  for (int axis = 0; axis < least.rank(); ++axis) {
    if (axis >= 2 && kind == layer_kind::transposed) {
      most[axis] += most_output_padding(win.of_tensor_axis(axis));
    }
    fits = fits && least[axis] <= y.sizes[axis] && y.sizes[axis] <= most[axis];
  }
  if (!fits) {
    refuse(operation, y.name, " is ", y.sizes, ", but ", x, " and ", w, " with ", win, " give ",
           least, most == least ? "" : message(", or up to ", most, " with output padding"));
  }
  check_layer_sizes(operation, y);
  return win;
}

}  // namespace detail

/// The sizes of `conv`'s result, from the sizes of `x` and `w`.
inline shape conv_shape(const shape& x, const shape& w, const conv_params& params = {}) {
  const auto win = detail::conv_window("conv_shape", {"x", x}, {"w", w}, params);
  return detail::conv_result("conv_shape", {"x", x}, {"w", w}, win, params.groups);
}

/// The sizes of `conv_transpose`'s result. `output_padding` adds cells at the end of each axis,
/// fewer than the larger of its stride and dilation.
inline shape conv_transpose_shape(const shape& x, const shape& w, const conv_params& params = {},
                                  const per_axis& output_padding = {}) {
  const char* operation = "conv_transpose_shape";
  const auto win = detail::conv_window(operation, {"x", x}, {"w", w}, params);
  shape y = detail::transposed_result(operation, {"x", x}, {"w", w}, win, params.groups);
  const shape extra = output_padding.is_set() ? output_padding.values() : shape{0};
  for (int axis = 2; axis < y.rank(); ++axis) {
    const index_t cells = extra[extra.rank() == win.rank ? axis - 2 : 0];
    if ((extra.rank() != 1 && extra.rank() != win.rank) || cells < 0 ||
        cells > detail::most_output_padding(win.of_tensor_axis(axis))) {
      detail::refuse(operation, "output_padding is ", extra, ", but must be one number or ",
                     win.rank, ", each from 0 to less than the larger of stride and dilation");
    }
    y[axis] += cells;
  }
  detail::check_layer_sizes(operation, {"the result", y});
  return y;
}

/// Where the odd cell of a padding goes: at the end (`upper`) or at the start (`lower`).
enum class same_padding { upper, lower };

/// `params` with the paddings that make `conv` give `ceil(size / stride)` cells on each axis:
/// ONNX's SAME_UPPER and SAME_LOWER.
inline conv_params with_same_padding(const shape& x, const shape& w, conv_params params = {},
                                     same_padding side = same_padding::upper) {
  const auto win = detail::conv_window("with_same_padding", {"x", x}, {"w", w}, params);
  shape smaller;
  shape larger;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const detail::window_axis& a = win.of_tensor_axis(axis);
    const index_t reach = (detail::ceil_div(x[axis], a.stride) - 1) * a.stride + a.span();
    const index_t total = std::max<index_t>(reach - x[axis], 0);
    smaller.push_back(total / 2);
    larger.push_back(total - total / 2);
  }
  params.padding = side == same_padding::upper ? smaller : larger;
  params.padding_end = side == same_padding::upper ? larger : smaller;
  return params;
}

}  // namespace gradkern
