// Convolution's operations.
#ifdef GRADKERN_PYTHON_CUDA
#include "gradkern/cuda/conv.cuh"
#else
#include "gradkern/conv.hpp"
#endif

#include <algorithm>
#include <string>

#include "conv.hpp"
#include "device.hpp"
#include "operation.hpp"

namespace gradkern::python {

conv_params read_conv_params(call& c, family layers, const shape& x, const shape& w) {
  conv_params params;
  if (layers.depthwise && x.rank() > 1) params.groups = std::max<index_t>(x[1], 1);
  read(c, "stride", params.stride);
  read(c, "dilation", params.dilation);
  if (c.has("groups")) params.groups = c.integer("groups");
  if (c.has("algorithm")) {
    params.algorithm =
        static_cast<conv_algorithm>(c.choice("algorithm", {"automatic", "direct", "winograd"}));
  }
  params.accumulate = c.flag("accumulate");
  read(c, "padding_end", params.padding_end);
  if (layers.transposed || c.given("padding") != kind::word) {
    read(c, "padding", params.padding);
    return params;
  }
  if (params.padding_end.is_set()) {
    detail::refuse(c.operation(), "padding_end is given, but padding is a word, which sets both");
  }
  const int word = c.choice("padding", {"same", "same_lower", "valid"});
  return word == 2 ? params : with_same_padding(x, w, params, static_cast<same_padding>(word));
}

shape conv_result_shape(call& c, family layers, const shape& x, const shape& w,
                        const conv_params& params) {
  if (!layers.transposed) return conv_shape(x, w, params);
  per_axis output_padding;
  read(c, "output_padding", output_padding);
  return conv_transpose_shape(x, w, params, output_padding);
}

namespace {

operation shape_operation(family layers) {
  return [layers](call& c) {
    const shape x = c.integers("x_shape");
    const shape w = c.integers("w_shape");
    c.reply(conv_result_shape(c, layers, x, w, read_conv_params(c, layers, x, w)));
  };
}

template <class Forward, class ForInput, class ForWeight, class ForBias>
void add_family(operation_table& table, const std::string& name, family layers, Forward forward,
                ForInput for_input, ForWeight for_weight, ForBias for_bias) {
  table[name] = for_every_dtype([=](call& c, auto typed) {
    const auto x = typed.input("x");
    const auto w = typed.input("w");
    const auto bias = typed.optional_input("bias");
    conv_params params = read_conv_params(c, layers, x.sizes(), w.sizes());
    if (c.has("clamp")) params.clamp = c.range("clamp");
    const shape sizes = conv_result_shape(c, layers, x.sizes(), w.sizes(), params);
    const auto y = typed.output(sizes, result_layout(c, x));
    const auto body = [&](const target& on) { forward(on, x, w, bias, y, params); };
    launch(c, body, c.flag("tf32"));
  });

  table[name + "_backward_input"] = for_every_dtype([=](call& c, auto typed) {
    const auto dy = typed.input("dy");
    const auto w = typed.input("w");
    const shape sizes = c.integers("x_shape");
    const conv_params params = read_conv_params(c, layers, sizes, w.sizes());
    const auto dx = typed.output(sizes, result_layout(c, dy));
    const auto body = [&](const target& on) { for_input(on, dy, w, dx, params); };
    launch(c, body, c.flag("tf32"));
  });

  table[name + "_backward_weight"] = for_every_dtype([=](call& c, auto typed) {
    const auto dy = typed.input("dy");
    const auto x = typed.input("x");
    const shape sizes = c.integers("w_shape");
    const conv_params params = read_conv_params(c, layers, x.sizes(), sizes);
    const auto dw = typed.output(sizes, result_layout(c, dy));
    const auto body = [&](const target& on) { for_weight(on, dy, x, dw, params); };
    launch(c, body, c.flag("tf32"));
  });

  table[name + "_backward_bias"] = for_every_dtype([=](call& c, auto typed) {
    const auto dy = typed.input("dy");
    conv_params params;
    params.accumulate = c.flag("accumulate");
    const auto dbias = typed.output({dy.rank() > 1 ? dy.size(1) : 0});
    launch(c, [&](const target& on) { for_bias(on, dy, dbias, params); });
  });
}

}  // namespace

#define GRADKERN_ADD_FAMILY(name, layers)                                                     \
  add_family(table, #name, layers, GRADKERN_LIFT(name), GRADKERN_LIFT(name##_backward_input), \
             GRADKERN_LIFT(name##_backward_weight), GRADKERN_LIFT(name##_backward_bias))

void add_conv(operation_table& table) {
  const family plain{};
  const family transposed{.transposed = true};
  const family depthwise{.depthwise = true};
  GRADKERN_ADD_FAMILY(conv, plain);
  GRADKERN_ADD_FAMILY(conv3d, plain);
  GRADKERN_ADD_FAMILY(depthwise_conv2d, depthwise);
  GRADKERN_ADD_FAMILY(conv_transpose, transposed);
  GRADKERN_ADD_FAMILY(conv_transpose2d, transposed);
  table["conv_shape"] = shape_operation(plain);
  table["conv_transpose_shape"] = shape_operation(transposed);
}

}  // namespace gradkern::python
