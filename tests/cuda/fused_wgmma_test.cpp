// The steps that the wgmma engine's kernels take, under every kind of tiling.

#include "cuda/wgmma_mirror.hpp"
#include "fused/layers.hpp"

namespace test {
namespace {

fused_layer dense_layer(int trial, generator& random) {
  const gk::conv_params plain{.padding = 1};
  const gk::conv_params strided{.stride = 2, .padding = 1};
  switch (trial % 5) {
    case 0:
      return {{2, 32, 4, 5, 9}, {32, 32, 3, 3, 3}, plain, false, random};
    case 1:
      return {{3, 20, 19, 11}, {44, 20, 3, 3}, {.padding = 2, .dilation = 2}, false, random};
    case 2:
      return {{2, 40, 13, 14}, {24, 40, 3, 3}, strided, false, random};
    case 3:
      return {{2, 16, 6, 7}, {16, 40, 3, 3}, strided, true, random};
    default:
      return {{5, 8, 2100}, {9, 8, 1}, {}, false, random};
  }
}

bool any_has(const std::vector<detail::step_set>& taken, bool detail::step_set::*step) {
  return std::ranges::any_of(taken, step);
}

}  // namespace

TEST_CASE("wgmma's fused steps give what the separate calls give") {
  if (skips_without_hopper()) return;
  generator random(1);
  std::vector<detail::step_set> taken;
  for (int trial = 0; trial < 25; ++trial) {
    fused_layer layer = dense_layer(trial, random);
    pick_fusion(layer, random, true);
    if (trial % 2 == 0) layer.last = {}, layer.keeps_preactivation = false;
    // A prologue's kink lies where the exact result has it, since x and its moments are exact.
    if (trial % 3 == 0) layer.first = gk::leaky_relu(0.25);
    CAPTURE(trial);
    check_close(layer.run<gk::float16>(any_wgmma_tiling{static_cast<unsigned>(trial), &taken}),
                layer.exact(), 3e-3);
  }
  using detail::step_set;
  for (const auto step :
       {&step_set::prologue, &step_set::epilogue, &step_set::moments, &step_set::slope})
    CHECK(any_has(taken, step));
}

TEMPLATE_TEST_CASE("wgmma's moments are those of the stored results, however far their mean lies",
                   "", float, gk::bfloat16) {
  if (skips_without_hopper()) return;
  generator random(2);
  for (int trial = 0; trial < 5; ++trial) {
    const fused_layer layer = dense_layer(trial == 3 ? 0 : trial, random);
    const auto own = [](const values& given) {
      return placed<TestType>(given, arrangement::channels_last);
    };
    const auto y = own(layer.dy);
    const values found = fused_layer::moments_for(sharing::instance, layer.dy.sizes());
    const values exact(found.sizes());
    std::vector<detail::step_set> taken;
    gk::conv_fusion<TestType> fusion;
    fusion.epilogue.moments = found;
    gk::fused_conv(any_wgmma_tiling{static_cast<unsigned>(trial), &taken}, own(layer.x),
                   own(layer.w), own(filled(layer.bias.sizes(), sizeof(TestType) == 4 ? 1e4 : 200)),
                   y, fusion, layer.params);
    gk::measure_moments(gk::reference{}, values_of(y), exact);
    CAPTURE(trial);
    CHECK(any_has(taken, &detail::step_set::moments));
    CHECK(std::ranges::equal(found, exact,
                             [](double a, double b) { return std::abs(a - b) <= 2e-5 * b; }));
  }
}

TEST_CASE("the repair of wgmma's weight gradient reads x through the prologue") {
  if (skips_without_hopper()) return;
  generator random(3);
  fused_layer layer({1, 8, 5, 9}, {8, 8, 3, 3}, {}, false, random);
  layer.first = gk::leaky_relu(0.25);
  layer.wants_dx = false;
  layer.x(0, 2, 4, 8) = INFINITY;  // which only the last tap meets
  std::vector<detail::step_set> taken;
  fused_results found = layer.run<gk::float16>(any_wgmma_tiling{0, &taken});
  fused_results exact = layer.exact();
  for (index_t channel = 0; channel < 8; ++channel) {
    CHECK_FALSE(std::isfinite(std::exchange(found.dw(channel, 2, 2, 2), 0)));
    exact.dw(channel, 2, 2, 2) = 0;
  }
  CHECK(any_has(taken, &detail::step_set::prologue));
  CHECK(relative_error(found.dw, exact.dw) < 1e-3);
}

}  // namespace test
