// Checks a call of average pooling or resampling, and describes it to a back end. All six passes
// are one problem.
#pragma once

#include <cmath>
#include <cstddef>
#include <span>

#include "gradkern/core/call.hpp"
#include "gradkern/core/window.hpp"
#include "gradkern/ops/resample/axis_map.hpp"
#include "gradkern/ops/resample/params.hpp"

namespace gradkern::detail {

/// Each cell of `target` is a weighted sum over a box of `source`, in the same sample and channel.
/// They are y and x, or, with the maps transposed, dx and dy.
template <class T>
struct resample_problem {
  const char* operation;
  spatial<axis_map> maps;
  volume<const T> source;
  volume<T> target;
};

/// The sizes on the two sides of a layer, under the names that the call gives them.
struct resample_sides {
  const char* operation;
  const char* in_name;
  shape in;
  const char* out_name;
  shape out;

  /// The maps `map_of(axis)` of the tensors' spatial axes, lifted to three.
  template <class MapOf>
  spatial<axis_map> lifted(const MapOf& map_of) const {
    spatial<axis_map> maps{};
    for (int axis = 2; axis < in.rank(); ++axis) {
      maps[static_cast<std::size_t>(axis + 3 - in.rank())] = map_of(axis);
    }
    return maps;
  }
};

inline window avg_pool_window(const char* operation, const char* name, const shape& in,
                              const avg_pool_params& params) {
  const int rank = spatial_rank(operation, name, in);
  if (!params.kernel.is_set()) {
    refuse(operation, "kernel is not set, but pooling needs one, such as {.kernel = 2}");
  }
  if (params.divisor == 0) refuse(operation, "divisor is 0, but must be another number, or unset");
  const per_axis& stride = params.stride.is_set() ? params.stride : params.kernel;
  return make_window(operation, rank,
                     {params.kernel, stride, {}, params.padding, params.padding_end});
}

inline spatial<axis_map> axis_maps(const resample_sides& s, const avg_pool_params& params) {
  const window w = avg_pool_window(s.operation, s.in_name, s.in, params);
  const shape expected = windowed_shape(s.operation, s.in_name, s.in, w, params.ceil_mode);
  if (s.out != expected) {
    refuse(s.operation, s.out_name, " is ", s.out, ", but ", s.in_name, " ", s.in, " with ", w,
           params.ceil_mode ? ", ceil_mode" : "", " gives ", expected);
  }
  return s.lifted([&](int axis) {
    axis_map map{axis_rule::window, s.in[axis], s.out[axis]};
    map.window = w.of_tensor_axis(axis);
    map.counts_padding = params.count_include_pad;
    if (params.divisor) map.fixed_divisor = axis == s.in.rank() - 1 ? *params.divisor : 1;
    return map;
  });
}

inline void expect_spatial_cells(const char* operation, const char* name, const shape& sizes) {
  const int rank = spatial_rank(operation, name, sizes);
  for (int axis = 2; axis < rank + 2; ++axis) {
    if (sizes[axis] == 0) {
      refuse(operation, name, " is ", sizes, ", but each spatial axis needs at least one cell");
    }
  }
}

/// For the calls in which y's shape states the size.
inline void check_free_sizes(const resample_sides& s) {
  expect_spatial_cells(s.operation, s.in_name, s.in);
  if (s.out.rank() != s.in.rank() || s.out[0] != s.in[0] || s.out[1] != s.in[1]) {
    refuse(s.operation, s.out_name, " is ", s.out,
           ", but must have the batch, channels and number of axes of ", s.in_name, " ", s.in);
  }
  expect_spatial_cells(s.operation, s.out_name, s.out);
}

/// Adaptive pooling has no parameters.
struct adaptive_windows {};

inline spatial<axis_map> axis_maps(const resample_sides& s, adaptive_windows /*params*/) {
  check_free_sizes(s);
  return s.lifted([&](int axis) {
    const index_t in = s.in[axis];
    const index_t out = s.out[axis];
    if (in % out == 0) return even_windows(in, out);
    if (!product_fits(in, out)) {
      refuse(s.operation, "axis ", axis, " goes from ", in, " to ", out,
             " cells, whose product overflows the limit of 2^56");
    }
    return axis_map{axis_rule::adaptive, in, out};
  });
}

/// The factor for axis `axis` (2 or more) of the caller's tensors.
inline double factor_of(const scale_factors& scale, int axis) {
  const std::span<const double> factors = scale.values();
  return factors[factors.size() == 1 ? 0 : static_cast<std::size_t>(axis - 2)];
}

inline shape scaled_shape(const char* operation, const char* name, const shape& in,
                          const scale_factors& scale) {
  expect_spatial_cells(operation, name, in);
  const std::size_t count = scale.values().size();
  if (count != 1 && count != in.size() - 2) {
    refuse(operation, "scale has ", count, " factors, but must have one, or one for each of ",
           in.rank() - 2, " spatial axes");
  }
  shape out = in;
  for (int axis = 2; axis < in.rank(); ++axis) {
    const double factor = factor_of(scale, axis);
    const double size = std::floor(static_cast<double>(in[axis]) * factor);
    if (!(size >= 1 && size <= static_cast<double>(max_extent))) {
      refuse(operation, name, " is ", in, ", and a scale of ", factor, " gives its axis ", axis,
             " ", size, " cells, but must give from 1 to 2^56");
    }
    out[axis] = static_cast<index_t>(size);
  }
  check_sizes(operation, "the result", out);
  return out;
}

inline axis_map resampling_map(index_t in, index_t out, const resample_params& params, int axis) {
  const bool linear = params.mode == resample_mode::linear;
  // As in PyTorch, linear resampling copies an axis that keeps its size, whatever the factor.
  const bool scaled = params.scale.is_set() && factor_of(params.scale, axis) != 1;
  if (in == out && (linear || !scaled)) return even_windows(in, out);

  axis_map map{axis_rule::nearest, in, out};
  map.in_length = static_cast<double>(in);
  map.out_length = static_cast<double>(out);
  if (in == 1 || (out == 1 && params.align_corners)) return map;  // all copy the first input
  if (linear) map.rule = axis_rule::linear;
  if (params.align_corners) {
    map.in_length -= 1;
    map.out_length -= 1;
    return map;
  }
  if (params.mode != resample_mode::nearest) map.centre = 0.5;
  if (scaled) {
    map.in_length = 1;
    map.out_length = factor_of(params.scale, axis);
  }
  return map;
}

inline spatial<axis_map> axis_maps(const resample_sides& s, const resample_params& params) {
  if (params.mode < resample_mode::nearest || params.mode > resample_mode::linear) {
    refuse(s.operation, "mode is ", static_cast<int>(params.mode),
           ", but must be nearest, nearest_exact or linear");
  }
  if (params.align_corners && params.mode != resample_mode::linear) {
    refuse(s.operation, "align_corners is set, but only the mode linear takes it");
  }
  check_free_sizes(s);
  if (params.scale.is_set()) {
    const shape expected = scaled_shape(s.operation, s.in_name, s.in, params.scale);
    if (s.out != expected) {
      refuse(s.operation, s.out_name, " is ", s.out, ", but ", s.in_name, " ", s.in,
             " with the given scale gives ", expected);
    }
  }
  return s.lifted([&](int axis) { return resampling_map(s.in[axis], s.out[axis], params, axis); });
}

template <class T, backend On, class Params>
resample_problem<T> describe_resample(const char* operation, const On& on, const input<T>& x,
                                      const view<T>& y, const Params& params) {
  const auto maps = axis_maps({operation, "x", x.sizes(), "y", y.sizes()}, params);
  check_memory(operation, on, {{"x", x}}, {{"y", y}});
  return {operation, maps, lift(x), lift(y)};
}

template <class T, backend On, class Params>
resample_problem<T> describe_resample_backward(const char* operation, const On& on,
                                               const input<T>& dy, const view<T>& dx,
                                               const Params& params) {
  auto maps = axis_maps({operation, "dx", dx.sizes(), "dy", dy.sizes()}, params);
  check_memory(operation, on, {{"dy", dy}}, {{"dx", dx}});
  for (axis_map& map : maps) map.transposed = true;
  return {operation, maps, lift(dy), lift(dx)};
}

}  // namespace gradkern::detail
