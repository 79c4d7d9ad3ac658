#include "fused/layers.hpp"
#include "support/gpu.hpp"
#include "support/resident.hpp"

namespace test {

TEST_CASE("the mma kernel's epilogue and slope reach every box, phase and slice") {
  generator random(3);
  // Ragged boxes, boxes that span samples, phases in two launches, and split sums.
  std::array layers{fused_layer({2, 1, 5, 13, 21}, {20, 1, 3, 3, 3}, {.padding = 1}, false, random),
                    fused_layer({5, 6, 3, 3}, {36, 3, 1, 1}, {.groups = 2}, false, random),
                    fused_layer({2, 3, 4, 3}, {3, 17, 2, 6}, {.stride = {2, 5}}, true, random),
                    fused_layer({1, 130, 3, 3}, {16, 130, 3, 3}, {.padding = 1}, false, random)};
  for (std::size_t i = 0; i < 2 * layers.size(); ++i) {
    CAPTURE(i);
    fused_layer& layer = layers.at(i / 2);
    layer.how = arrangements.at(i % 2);
    layer.has_residual = i % 4 == 1;
    layer.first = gk::leaky_relu(0.25);
    layer.last = gk::silu;
    layer.keeps_preactivation = true;
    check_close(layer.run<float>(gpu{}), layer.exact(), 2e-5);
  }
}

TEST_CASE("a planned pass measures a result whose mean is many deviations from zero") {
  generator random(4);
  const auto on_device = [](const values& given) {
    resident<float> made(given.sizes());
    made.set(0, given);
    return made;
  };
  const auto x = on_device(random_normal({2, 3, 30, 30}, random));
  const auto w = on_device(random_normal({16, 3, 1, 1}, random));
  const auto bias = on_device(filled({16}, 1e5));
  const resident<float> y({2, 16, 30, 30});
  const resident<double> moments({2, 16, 2});
  const auto plan = gk::plan_conv<float>(gk::cuda{}, x, w, y);
  gk::fused_conv(gk::cuda{}, plan, x, bias, y,
                 {.epilogue{.activation = gk::elu(), .moments = moments}});
  CHECK(relative_error(y.get(), filled({2, 16, 30, 30}, 1e5)) < 1e-4);
  const values exact({2, 16, 2});
  gk::measure_moments(gk::reference{}, y.get(), exact);
  CHECK(relative_error(moments.get().slice(2, 0, 1), exact.slice(2, 0, 1)) < 1e-10);
  CHECK(relative_error(moments.get().slice(2, 1, 2), exact.slice(2, 1, 2)) < 1e-5);
}

}  // namespace test
