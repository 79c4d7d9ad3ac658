// Fused convolution's operations.
#ifdef GRADKERN_PYTHON_CUDA
#include "gradkern/cuda/fused.cuh"
#else
#include "gradkern/fused.hpp"
#endif

#include "conv.hpp"
#include "device.hpp"
#include "norm.hpp"

namespace gradkern::python {
namespace {

/// What both passes of a fused convolution read.
template <class T>
struct fused_arguments {
  fused_arguments(call& c, arrays<T> typed, family layers)
      : x(typed.input("x")),
        w(typed.input("w")),
        params(read_conv_params(c, layers, x.sizes(), w.sizes())),
        scale(c, "scale"),
        shift(c, "shift") {
    conv_prologue<T>& before = fusion.prologue;
    before.moments = arrays<double>(c).optional_input("moments");
    before.scale = scale.term();
    before.shift = shift.term();
    before.activation = read_activation(c, "prologue", "prologue_parameters");
    read(c, "eps", before.eps);
    before.training = c.flag("training");
    fusion.epilogue.activation = read_activation(c);
  }

  view<const T> x, w;
  conv_params params;
  channel_array<T> scale, shift;
  conv_fusion<T> fusion;
};

operation fused_forward(family layers) {
  return for_every_dtype([layers]<class T>(call& c, arrays<T> typed) {
    fused_arguments<T> given(c, typed, layers);
    const auto bias = typed.optional_input("bias");
    const shape sizes =
        conv_result_shape(c, layers, given.x.sizes(), given.w.sizes(), given.params);
    const layout order = result_layout(c, given.x);
    const shape moments =
        c.has("moments_for") ? read_moments_shape(c, "moments_for", sizes) : shape{};
    const auto y = typed.output(sizes, order);
    conv_epilogue<T>& after = given.fusion.epilogue;
    after.residual = typed.optional_input("residual");
    after.moments = arrays<double>(c).optional_output(moments);
    after.preactivation = typed.optional_output(sizes, order);
    const auto body = [&](const target& on) {
      layers.transposed
          ? fused_conv_transpose(on, given.x, given.w, bias, y, given.fusion, given.params)
          : fused_conv(on, given.x, given.w, bias, y, given.fusion, given.params);
    };
    launch(c, body, c.flag("tf32"));
  });
}

operation fused_backward(family layers) {
  return for_every_dtype([layers]<class T>(call& c, arrays<T> typed) {
    const auto dy = typed.input("dy");
    fused_arguments<T> given(c, typed, layers);
    const auto y = typed.optional_input("y");
    if (c.has("preactivation")) {  // which this pass only reads
      given.fusion.epilogue.preactivation =
          c.argument("preactivation", element_of<T>, access::read).template as<T>();
    }
    const shape& sizes = given.x.sizes();
    const conv_gradients<T> wanted{typed.optional_output(sizes, result_layout(c, given.x)),
                                   typed.optional_output(given.w.sizes(), result_layout(c, dy)),
                                   typed.optional_output({dy.rank() > 1 ? dy.size(1) : 0}),
                                   typed.optional_output(dy.sizes(), result_layout(c, dy)),
                                   given.scale.gradient(c, sizes),
                                   given.shift.gradient(c, sizes)};
    const auto body = [&](const target& on) {
      const auto& [x, w, params, scale, shift, fusion] = given;
      layers.transposed ? fused_conv_transpose_backward(on, dy, x, w, y, fusion, wanted, params)
                        : fused_conv_backward(on, dy, x, w, y, fusion, wanted, params);
    };
    launch(c, body, c.flag("tf32"));
  });
}

}  // namespace

void add_fused(operation_table& table) {
  table["fused_conv"] = fused_forward({});
  table["fused_conv_backward"] = fused_backward({});
  table["fused_conv_transpose"] = fused_forward({.transposed = true});
  table["fused_conv_transpose_backward"] = fused_backward({.transposed = true});
}

}  // namespace gradkern::python
