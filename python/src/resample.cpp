// The operations of average pooling and resampling.
#ifdef GRADKERN_PYTHON_CUDA
#include "gradkern/cuda/resample.cuh"
#else
#include "gradkern/resample.hpp"
#endif

#include "device.hpp"
#include "operation.hpp"

namespace gradkern::python {
namespace {

avg_pool_params read_avg_pool_params(call& c) {
  avg_pool_params params;
  read(c, "kernel", params.kernel);
  read(c, "stride", params.stride);
  read(c, "padding", params.padding);
  read(c, "padding_end", params.padding_end);
  params.ceil_mode = c.flag("ceil_mode");
  if (c.has("count_include_pad")) params.count_include_pad = c.flag("count_include_pad");
  if (c.has("divisor")) params.divisor = c.integer("divisor");
  return params;
}

resample_params read_resample_params(call& c) {
  resample_params params;
  if (c.has("mode")) {
    params.mode =
        static_cast<resample_mode>(c.choice("mode", {"nearest", "nearest_exact", "linear"}));
  }
  params.align_corners = c.flag("align_corners");
  if (c.has("scale")) params.scale = c.numbers("scale");
  return params;
}

/// The sizes of x, with `size` in place of the spatial ones.
shape read_resized_shape(call& c, const shape& x) {
  const int axes = detail::spatial_rank(c.operation(), "x", x);
  const shape size = c.integers("size");
  if (size.rank() != 1 && size.rank() != axes) {
    detail::refuse(c.operation(), "size is ", size, ", but must be one number, or one for each of ",
                   axes, " spatial axes");
  }
  shape resized = x;
  for (int axis = 0; axis < axes; ++axis) resized[axis + 2] = size[size.rank() == 1 ? 0 : axis];
  return resized;
}

void add_avg_pool(operation_table& table) {
  table["avg_pool"] = for_every_dtype([](call& c, auto typed) {
    const auto x = typed.input("x");
    const avg_pool_params params = read_avg_pool_params(c);
    const auto y = typed.output(avg_pool_shape(x.sizes(), params), result_layout(c, x));
    launch(c, [&](const target& on) { avg_pool(on, x, y, params); });
  });

  table["avg_pool_backward"] = for_every_dtype([](call& c, auto typed) {
    const auto dy = typed.input("dy");
    const avg_pool_params params = read_avg_pool_params(c);
    const auto dx = typed.output(c.integers("x_shape"), result_layout(c, dy));
    launch(c, [&](const target& on) { avg_pool_backward(on, dy, dx, params); });
  });

  table["avg_pool_shape"] = [](call& c) {
    c.reply(avg_pool_shape(c.integers("x_shape"), read_avg_pool_params(c)));
  };
}

void add_adaptive_avg_pool(operation_table& table) {
  table["adaptive_avg_pool"] = for_every_dtype([](call& c, auto typed) {
    const auto x = typed.input("x");
    const auto y = typed.output(read_resized_shape(c, x.sizes()), result_layout(c, x));
    launch(c, [&](const target& on) { adaptive_avg_pool(on, x, y); });
  });

  table["adaptive_avg_pool_backward"] = for_every_dtype([](call& c, auto typed) {
    const auto dy = typed.input("dy");
    const auto dx = typed.output(c.integers("x_shape"), result_layout(c, dy));
    launch(c, [&](const target& on) { adaptive_avg_pool_backward(on, dy, dx); });
  });
}

void add_resampling(operation_table& table) {
  table["resample"] = for_every_dtype([](call& c, auto typed) {
    const auto x = typed.input("x");
    const resample_params params = read_resample_params(c);
    if (!c.has("size") && !params.scale.is_set()) {
      detail::refuse(c.operation(), "neither size nor scale is given, but it needs one");
    }
    const shape sizes =
        c.has("size") ? read_resized_shape(c, x.sizes()) : resample_shape(x.sizes(), params.scale);
    const auto y = typed.output(sizes, result_layout(c, x));
    launch(c, [&](const target& on) { resample(on, x, y, params); });
  });

  table["resample_backward"] = for_every_dtype([](call& c, auto typed) {
    const auto dy = typed.input("dy");
    const resample_params params = read_resample_params(c);
    const auto dx = typed.output(c.integers("x_shape"), result_layout(c, dy));
    launch(c, [&](const target& on) { resample_backward(on, dy, dx, params); });
  });

  table["resample_shape"] = [](call& c) {
    c.reply(resample_shape(c.integers("x_shape"), c.numbers("scale")));
  };
}

}  // namespace

void add_resample(operation_table& table) {
  add_avg_pool(table);
  add_adaptive_avg_pool(table);
  add_resampling(table);
}

}  // namespace gradkern::python
