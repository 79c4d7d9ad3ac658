// Softmax's operations.
#ifdef GRADKERN_PYTHON_CUDA
#include "gradkern/cuda/softmax.cuh"
#else
#include "gradkern/softmax.hpp"
#endif

#include <string>

#include "device.hpp"
#include "operation.hpp"

namespace gradkern::python {
namespace {

softmax_params read_softmax_params(call& c) {
  softmax_params params;
  read(c, "axis", params.axis);
  read(c, "scale", params.scale);
  params.zero_masked_rows = c.flag("zero_masked_rows");
  return params;
}

template <class Forward, class Backward>
void add_with_backward(operation_table& table, const std::string& name, Forward forward,
                       Backward backward) {
  table[name] = for_every_dtype([=](call& c, auto typed) {
    const auto x = typed.input("x");
    const softmax_params params = read_softmax_params(c);
    const auto y = typed.output(x.sizes(), result_layout(c, x));
    launch(c, [&](const target& on) { forward(on, x, y, params); });
  });

  table[name + "_backward"] = for_every_dtype([=](call& c, auto typed) {
    const auto dy = typed.input("dy");
    const auto y = typed.input("y");
    const softmax_params params = read_softmax_params(c);
    const auto dx = typed.output(y.sizes(), result_layout(c, y));
    launch(c, [&](const target& on) { backward(on, dy, y, dx, params); });
  });
}

}  // namespace

void add_softmax(operation_table& table) {
  add_with_backward(table, "softmax", GRADKERN_LIFT(softmax), GRADKERN_LIFT(softmax_backward));
  add_with_backward(table, "log_softmax", GRADKERN_LIFT(log_softmax),
                    GRADKERN_LIFT(log_softmax_backward));
}

}  // namespace gradkern::python
