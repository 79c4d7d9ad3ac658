// Sliding windows, which convolution and pooling share: their parameters, checks and output sizes.
// Like a `volume`, a window always has three axes, of which the leading ones may be trivial.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>

#include "gradkern/core/error.hpp"
#include "gradkern/core/per_axis.hpp"
#include "gradkern/core/volume.hpp"

namespace gradkern::detail {

/// Along one axis, output `o` and tap `t` meet input `o * stride + t * dilation - padding`.
struct window_axis {
  index_t kernel = 1;
  index_t stride = 1;
  index_t dilation = 1;
  index_t padding = 0;
  index_t padding_end = 0;

  /// The number of inputs from the first tap to the last, both included.
  GRADKERN_HOST_DEVICE constexpr index_t span() const { return dilation * (kernel - 1) + 1; }
  GRADKERN_HOST_DEVICE constexpr index_t input_at(index_t out, index_t tap) const {
    return out * stride + tap * dilation - padding;
  }
  /// The taps of output `out` that meet one of `in` inputs.
  GRADKERN_HOST_DEVICE constexpr interval taps_inside(index_t out, index_t in) const {
    return steps_inside(input_at(out, 0), dilation, kernel, in);
  }
  /// Of `out` outputs, those whose tap `tap` meets one of `in` inputs.
  GRADKERN_HOST_DEVICE constexpr interval outputs_inside(index_t tap, index_t out,
                                                         index_t in) const {
    return steps_inside(input_at(0, tap), stride, out, in);
  }
};

/// A window's parameters as the caller gave them. An unset one takes its usual default.
struct window_params {
  per_axis kernel, stride, dilation, padding, padding_end;
};

struct window {
  int rank = 3;  // the spatial axes that the caller sees: the last `rank` of `axes`
  spatial<window_axis> axes{};

  /// The axis that is number `axis` (2 or more) of the caller's tensors.
  const window_axis& of_tensor_axis(int axis) const {
    return axes[static_cast<std::size_t>(axis + 1 - rank)];
  }
  index_t taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
};

/// "kernel 3x3x3, stride 2, padding 1"
[[gnu::cold]] inline std::string to_string(const window& w) {
  const auto list = [&](index_t window_axis::*member, bool shorten = true) {
    const index_t first = w.of_tensor_axis(2).*member;
    std::string text = message(first);
    for (int axis = 3; axis < w.rank + 2; ++axis) {
      const index_t next = w.of_tensor_axis(axis).*member;
      shorten = shorten && next == first;
      text += message("x", next);
    }
    return shorten ? message(first) : text;
  };
  const std::string padding = list(&window_axis::padding);
  const std::string padding_end = list(&window_axis::padding_end);
  const std::string dilation = list(&window_axis::dilation);
  std::string text = message("kernel ", list(&window_axis::kernel, false), ", stride ",
                             list(&window_axis::stride), ", padding ", padding);
  if (padding_end != padding) text.append(", padding_end ").append(padding_end);
  if (dilation != "1") text.append(", dilation ").append(dilation);
  return text;
}

/// The number of spatial axes of an [N, C, spatial...] argument.
inline int spatial_rank(const char* operation, const char* name, const shape& sizes) {
  check_sizes(operation, name, sizes);
  if (sizes.rank() < 3 || sizes.rank() > 5) {
    refuse(operation, name, " is ", sizes, ", but must be [N, C] and 1, 2 or 3 spatial axes");
  }
  return sizes.rank() - 2;
}

/// For the calls that are named after their rank, such as `conv3d`.
inline void expect_spatial_rank(const char* operation, const char* name, const shape& sizes,
                                int rank) {
  if (sizes.rank() != rank + 2) {
    refuse(operation, name, " is ", sizes, ", but must be [N, C] and ", rank,
           rank == 1 ? " spatial axis" : " spatial axes");
  }
}

/// Checks the parameters of a window over `rank` axes, and fills in their defaults.
inline window make_window(const char* operation, int rank, const window_params& params) {
  window result{rank};
  const auto read = [&](const char* name, const per_axis& given, index_t window_axis::*member,
                        index_t least) {
    if (!given.is_set()) return;
    const shape& values = given.values();
    if (values.rank() != 1 && values.rank() != rank) {
      refuse(operation, name, " is ", values, ", but must be one number, or one for each of ", rank,
             " spatial axes");
    }
    for (int axis = 0; axis < rank; ++axis) {
      const index_t value = values[values.rank() == 1 ? 0 : axis];
      if (value < least || value > max_extent) {
        refuse(operation, name, " is ", values, ", but must be from ", least, " to 2^56");
      }
      result.axes[static_cast<std::size_t>(axis + 3 - rank)].*member = value;
    }
  };
  read("kernel", params.kernel, &window_axis::kernel, 1);
  read("stride", params.stride, &window_axis::stride, 1);
  read("dilation", params.dilation, &window_axis::dilation, 1);
  read("padding", params.padding, &window_axis::padding, 0);
  read("padding_end", params.padding_end.is_set() ? params.padding_end : params.padding,
       &window_axis::padding_end, 0);
  index_t taps = 1;
  for (const window_axis& axis : result.axes) {
    if (!product_fits(axis.dilation, axis.kernel) || !product_fits(taps, axis.kernel)) {
      refuse(operation, "a window of ", result, " overflows the limit of 2^56");
    }
    taps *= axis.kernel;
  }
  return result;
}

/// The sizes of `in`, with each spatial one replaced by its number of windows.
inline shape windowed_shape(const char* operation, const char* name, const shape& in,
                            const window& w, bool ceil_mode = false) {
  shape out = in;
  for (int axis = 2; axis < in.rank(); ++axis) {
    const window_axis& a = w.of_tensor_axis(axis);
    const index_t padded = in[axis] + a.padding + a.padding_end;
    const index_t slack = padded - a.span();
    out[axis] = (ceil_mode ? ceil_div(slack, a.stride) : floor_div(slack, a.stride)) + 1;
    if (ceil_mode && (out[axis] - 1) * a.stride >= in[axis] + a.padding) --out[axis];
    if (out[axis] < 1) {
      refuse(operation, name, " is ", in, ", but with ", w, " its axis ", axis, " is ", padded,
             " long when padded, and a window needs ", a.span());
    }
  }
  check_sizes(operation, "the result", out);
  return out;
}

}  // namespace gradkern::detail
