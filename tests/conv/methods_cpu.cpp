// The CPU's engines, and the test layers that reach them.

#include <algorithm>
#include <stdexcept>

#include "samples.hpp"
#include "support/catch.hpp"

namespace test {
namespace {

using gk::detail::engine_choice;
using gk::detail::engine_kind;

constexpr std::array<engine_choice, 10> engines{
    {{engine_kind::direct},
     {.kind = engine_kind::direct, .pads_rows = true},
     {engine_kind::width_lanes},
     {engine_kind::input_channel_lanes},
     {.kind = engine_kind::unfolded, .unfolded{true, false, true}},
     {.kind = engine_kind::unfolded, .unfolded{false, true, true}},
     {engine_kind::depthwise_channels},
     {engine_kind::depthwise_width},
     {engine_kind::winograd, {1, 2, 2}},
     {engine_kind::winograd, {4, 4, 4}}}};

bool reaches(const layer& l, pass which, const engine_choice& engine) {
  const std::vector<method> methods = methods_for(l, which);
  return std::any_of(methods.begin(), methods.end(), [&](const method& how) {
    return how.engine && how.engine->kind == engine.kind && how.engine->tile == engine.tile;
  });
}

}  // namespace

std::vector<method> methods_for(const layer& l, pass which) {
  std::vector<method> methods;
  for (const arrangement order : {arrangement::channels_first, arrangement::channels_last}) {
    method how{.bias = true, .inputs = order, .output = order};
    methods.push_back(how);
    for (const engine_choice& engine : engines) {
      how.engine = engine;
      if (admits(l, which, how)) methods.push_back(how);
    }
  }
  return methods;
}

TEST_CASE("a forced engine never leaves its pass to another") {
  generator random(1);
  const layer l = plain_layer({1, 4, 6, 6}, {4, 4, 3, 3});
  const method how{.engine = engine_choice{engine_kind::depthwise_width}};
  CHECK_THROWS_AS(compute<float>(l, pass::forward, integer_values(l, random), how),
                  std::logic_error);
}

TEST_CASE("the small and the large layers each reach every engine in every pass") {
  for (const std::vector<layer>& layers : {small_layers(), large_layers()}) {
    for (const engine_choice& engine : engines) {
      for (const pass which : passes) {
        // This engine has no weight gradient of its own.
        if (engine.kind == engine_kind::input_channel_lanes && which == pass::backward_weight)
          continue;
        CAPTURE(engine.kind, which);
        CHECK(std::any_of(layers.begin(), layers.end(),
                          [&](const layer& l) { return reaches(l, which, engine); }));
      }
    }
  }
}

}  // namespace test
