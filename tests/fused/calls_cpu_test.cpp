#include <vector>

#include "fused/layers.hpp"
#include "support/refusal.hpp"

namespace test {
namespace {

/// The reference, which can run every step, told to take only some.
struct taking {
  using is_backend = void;
  gk::detail::step_set steps;

  template <class Problem>
  friend auto run(const taking& self, const Problem& problem) {
    if constexpr (requires { typename Problem::outcome; })
      return self.steps;
    else
      return run(gk::reference{}, problem);
  }
};

}  // namespace

TEST_CASE("a back end may take any of a fused call's steps") {
  generator random(2);
  for (int trial = 0; trial < 96; ++trial) {
    CAPTURE(trial);
    const fused_layer layer = random_layer(random, false);
    const taking on{{(trial & 1) != 0, (trial & 2) != 0, (trial & 4) != 0, (trial & 8) != 0}};
    check_close(layer.run<double>(on), layer.exact(), 1e-12);
  }
}

TEST_CASE("a fused plan gives the one-shot call's results, in the workspace that it asks for") {
  generator random(1);
  const fused_layer layer({2, 8, 17, 17}, {16, 8, 3, 3}, {.padding = 1}, false, random);
  const placed<float> x(layer.x);
  const placed<float> w(layer.w);
  const placed<float> residual(layer.residual);
  const placed<float> y(layer.dy);
  const placed<float> expected(layer.dy);
  const values moments = layer.moments_of_x();
  const gk::conv_fusion<float> fusion{{.moments = moments, .activation = gk::relu},
                                      {.residual = residual, .activation = gk::silu}};
  gk::fused_conv(gk::reference{}, x, w, {}, expected, fusion, layer.params);
  const auto plan = gk::plan_conv(gk::cpu{}, x, w, y, layer.params);
  const auto call = [&](const gk::cpu& on) { gk::fused_conv(on, plan, x, {}, y, fusion); };
  std::vector<std::byte> space(gk::workspace_size(gk::cpu{}, call) - 1);
  check_refused(y, [&] { call({.workspace = space}); }, {"fused_conv: the workspace has"});
  space.emplace_back();
  call({.workspace = space});
  CHECK(relative_error(y, expected) < 1e-6);
}

TEST_CASE("a fused call's workspace does not depend on whether the residual is y") {
  const gk::tensor<float> w({8, 8, 3, 3});
  const gk::tensor<float> x({1, 8, 20, 20});
  const gk::tensor<float> y(x.sizes());
  const gk::view<float> unplaced(nullptr, x.sizes());
  const auto bytes = [&](const gk::view<float>& residual, const gk::view<float>& result) {
    return gk::workspace_size(gk::cpu{}, [&](const gk::cpu& dry) {
      gk::fused_conv(dry, x, w, {}, result, {.epilogue{residual, gk::relu}}, {.padding = 1});
    });
  };
  CHECK(bytes(unplaced, unplaced) == bytes(x, y));
  CHECK(bytes(y, y) == bytes(x, y));
}

TEST_CASE("a bad fused call is refused before any of its steps writes") {
  const gk::cpu on;
  const placed<float> x(filled({2, 4, 5}, 1));
  const placed<float> w(filled({4, 4, 1}, 1));
  const placed<float> y(filled({2, 4, 5}, 7));
  const placed<float> three(filled({3}, 7));
  const values good = filled({2, 2, 2}, 1);
  const values bad = filled({2, 3, 2}, 1);
  const auto refused = [&](const gk::conv_fusion<float>& fusion, const char* phrase,
                           const gk::conv_params& params = {}) {
    check_refused(y, [&] { gk::fused_conv(on, x, w, {}, y, fusion, params); },
                  {"fused_conv: ", phrase});
    check_refused(y, [&] { gk::fused_conv(gk::reference{}, x, w, {}, y, fusion, params); },
                  {phrase});
  };
  refused({.epilogue{.moments = bad}}, "moments is [2, 3, 2]");
  refused({.prologue{.moments = bad}}, "moments is [2, 3, 2]");
  refused({.prologue{.moments = good, .scale = three}}, "scale is [3]");
  refused({.prologue{.scale = three}}, "no moments");
  refused({.prologue{.moments = good, .eps = -1}}, "eps is -1");
  refused({.prologue{.moments = good}, .epilogue{.moments = good}},
          "overlaps the prologue's moments");
  refused({.epilogue{.residual = three}}, "residual is [3]");
  refused({.epilogue{.preactivation = y}}, "preactivation overlaps y");
  refused({}, "clamp or accumulate", {.clamp = gk::relu});

  const auto refused_back = [&](const gk::conv_fusion<float>& fusion,
                                const gk::conv_gradients<float>& wanted, const char* phrase) {
    check_refused(y, [&] { gk::fused_conv_backward(on, x, x, w, x, fusion, wanted); },
                  {"fused_conv_backward: ", phrase});
  };
  refused_back({.epilogue{.activation = gk::silu}}, {.x = y}, "give its preactivation");
  refused_back({}, {.bias = three, .residual = y}, "dbias is [3]");
  refused_back({.prologue{.moments = good}}, {.x = y, .scale = three}, "dscale is [3]");
  refused_back({}, {.x = y, .shift = three}, "moments in the prologue");
  check_refused(y,
                [&] {
                  gk::fused_conv_backward(on, x, x, w, {}, {.epilogue{.activation = gk::relu}},
                                          {.x = y});
                },
                {"y is absent"});
  check_refused(
      y, [&] { gk::fused_conv(on, gk::plan_conv_backward_input(on, x, w, y), x, {}, y, {}); },
      {"must be of a forward pass"});
}

}  // namespace test
