#include "fused/layers.hpp"
#include "support/tested.hpp"

namespace test {

TEST_CASE("a fused call gives what the separate calls give") {
  generator random(1);
  for (int trial = 0; trial < (on_gpu ? 24 : 150); ++trial) {
    // Rounding to 16 bits would carry cells across a kink.
    const bool narrow = trial % 3 == 2;
    fused_layer layer = random_layer(random, narrow);
    if (trial % 2 == 1) layer.params.algorithm = gk::conv_algorithm::winograd;
    CAPTURE(trial, to_string(layer.x.sizes()), to_string(layer.w.sizes()), layer.transposed);
    const fused_results exact = layer.exact();
    if (trial % 3 == 0) check_close(layer.run<double>(tested{}), exact, 1e-12);
    if (trial % 3 == 1) check_close(layer.run<float>(tested{}), exact, 2e-5);
    if (narrow) check_close(layer.run<gk::float16>(tested{}), exact, 1e-2);
  }
}

TEST_CASE("a prologue leaves the padding zero") {
  const placed<float> x(filled({1, 1, 4}, 5));
  const placed<float> w(filled({1, 1, 3}, 1));
  const placed<float> shift(filled({1}, 7));
  const placed<float> y(filled({1, 1, 4}, nan));
  const values moments = filled({1, 1, 2}, 5);
  gk::fused_conv(tested{}, x, w, {}, y, {.prologue{.moments = moments, .shift = shift}},
                 {.padding = 1});
  CHECK((y(0, 0, 0) == 14 && y(0, 0, 1) == 21 && y(0, 0, 3) == 14));
}

TEST_CASE("a residual is y whatever the strides of its unit axes") {
  const placed<float> x(filled({1, 1, 4}, 2));
  const placed<float> y(filled({1, 1, 4}, 3));
  const gk::view residual(y.data(), y.sizes(), gk::shape{0, 9, 1});
  gk::fused_conv(tested{}, x, x.slice(2, 0, 1), {}, y, {.epilogue{.residual = residual}});
  CHECK(same_bits(y, filled({1, 1, 4}, 7)));
}

TEST_CASE("outside training, a prologue's moments are constants to the gradient") {
  const placed<float> ones(filled({1, 1, 4}, 1));
  const placed<float> w(filled({1, 1, 1}, 3));
  const placed<float> dx(filled({1, 1, 4}, nan));
  const values moments = filled({1, 1, 2}, 4);
  gk::fused_conv_backward(tested{}, ones, ones, w, {},
                          {.prologue{.moments = moments, .eps = 0, .training = false}}, {.x = dx});
  CHECK(relative_error(dx, filled({1, 1, 4}, 1.5)) == 0);
}

TEST_CASE("a result at a bound that its dtype rounds has no gradient") {
  using T = gk::bfloat16;
  const placed<T> ones(filled({1, 1, 1}, 1));
  const placed<T> y(filled({1, 1, 1}, nan));
  const placed<T> dx(filled({1, 1, 1}, nan));
  const gk::conv_fusion<T> fusion{.epilogue{.activation = gk::clamp_range{.max = 0.501}}};
  gk::fused_conv(tested{}, ones, ones, {}, y, fusion);
  gk::fused_conv_backward(tested{}, ones, ones, ones, y, fusion, {.x = dx});
  CHECK(relative_error(y, filled({1, 1, 1}, 0.5)) == 0);
  CHECK(relative_error(dx, filled({1, 1, 1}, 0)) == 0);
}

}  // namespace test
