// Fused convolution short of memory, on many threads, and at great sizes.

#include "fused/layers.hpp"
#include "support/scale.hpp"
#include "support/survival.hpp"

namespace test {
namespace {

void check_whole_fusion(trial_check check) {
  generator random(1);
  fused_layer layer({2, 16, 40, 40}, {16, 16, 3, 3}, {.padding = 1}, false, random);
  layer.before = layer.after = sharing::instance;
  layer.first = layer.last = gk::leaky_relu();
  const gk::tensor<float> x(layer.x.sizes(), gk::channels_last);
  const gk::tensor<float> w(layer.w.sizes());
  gk::copy(layer.x, x);
  gk::copy(layer.w, w);
  const values moments = layer.moments_of_x();
  check([&](const gk::cpu& on) {
    const gk::tensor<float> y(x.sizes(), gk::channels_last);
    const gk::tensor<float> dx(x.sizes(), gk::channels_last);
    const gk::tensor<float> dw(w.sizes());
    const values measured(moments.sizes());
    const gk::conv_fusion<float> fusion{{.moments = moments, .activation = layer.first},
                                        {x, layer.last, measured}};
    gk::fused_conv(on, x, w, {}, y, fusion, layer.params);
    gk::fused_conv_backward(on, y, x, w, y, fusion, {.x = dx, .w = dw}, layer.params);
    return outputs{values_of(y), measured, values_of(dx), values_of(dw)};
  });
}

}  // namespace

TEST_CASE("fused convolution survives each failed allocation", "[heap]") {
  if (can_fail_allocations()) check_whole_fusion(check_failed_allocations);
}

TEST_CASE("fused convolution serves many callers, and shares out its work", "[threads]") {
  check_whole_fusion(check_on_threads);
}

TEST_CASE("fused convolution at ten times its usual size", "[.long]") {
  check_tenfold("fused convolution", 30, [](index_t times, const runner& run) {
    generator random(2);
    const stretch along{2, times, gk::channels_last};
    fused_layer layer({1, 32, 12, 96}, {32, 32, 3, 3}, {.padding = 1}, false, random);
    layer.x = along.periodic(layer.x);
    layer.bias = filled({32}, 0);
    layer.first = gk::silu;
    const stretched<float> x(layer.x, along);
    const stretched<float> y(layer.dy, along);
    const placed<float> w(layer.w);
    run("forward", [&](const gk::cpu& on) {
      gk::fused_conv(on, x, w, {}, y, {{.activation = gk::silu}}, layer.params);
    });
    CHECK(y.error(layer.exact().y) < 1e-5);
  });
}

}  // namespace test
