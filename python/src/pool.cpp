// Max pooling's operations.
#ifdef GRADKERN_PYTHON_CUDA
#include "gradkern/cuda/pool.cuh"
#else
#include "gradkern/pool.hpp"
#endif

#include <string>

#include "device.hpp"
#include "operation.hpp"

namespace gradkern::python {
namespace {

pool_params read_pool_params(call& c) {
  pool_params params;
  read(c, "kernel", params.kernel);
  read(c, "stride", params.stride);
  read(c, "padding", params.padding);
  read(c, "padding_end", params.padding_end);
  read(c, "dilation", params.dilation);
  params.ceil_mode = c.flag("ceil_mode");
  return params;
}

template <class Forward, class Backward>
void add_pooling(operation_table& table, const std::string& name, Forward forward,
                 Backward backward) {
  table[name] = for_every_dtype([=](call& c, auto typed) {
    const auto x = typed.input("x");
    const pool_params params = read_pool_params(c);
    const auto y = typed.output(max_pool_shape(x.sizes(), params), result_layout(c, x));
    if (const auto indices = arrays<index_t>(c).optional_output(y.sizes(), result_layout(c, x))) {
      launch(c, [&](const target& on) { forward(on, x, y, *indices, params); });
    } else {
      launch(c, [&](const target& on) { forward(on, x, y, params); });
    }
  });

  table[name + "_backward"] = for_every_dtype([=](call& c, auto typed) {
    const auto dy = typed.input("dy");
    const pool_params params = read_pool_params(c);
    if (const auto indices = arrays<index_t>(c).optional_input("indices")) {
      const auto dx = typed.output(c.integers("x"), result_layout(c, *indices));
      launch(c, [&](const target& on) { backward(on, dy, *indices, dx, params); });
    } else {
      const auto x = typed.input("x");
      const auto dx = typed.output(x.sizes(), result_layout(c, x));
      launch(c, [&](const target& on) { backward(on, dy, x, dx, params); });
    }
  });
}

}  // namespace

void add_pool(operation_table& table) {
  add_pooling(table, "max_pool", GRADKERN_LIFT(max_pool), GRADKERN_LIFT(max_pool_backward));
  add_pooling(table, "maxpool3d", GRADKERN_LIFT(maxpool3d), GRADKERN_LIFT(maxpool3d_backward));
  table["max_pool_shape"] = [](call& c) {
    c.reply(max_pool_shape(c.integers("x_shape"), read_pool_params(c)));
  };
}

}  // namespace gradkern::python
