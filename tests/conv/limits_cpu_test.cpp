// Layers that pass the checks, but whose sizes no memory bounds. libFuzzer found such ones.
#include "conv/compute.hpp"
#include "support/catch.hpp"
#include "support/memory_cap.hpp"

namespace test {

TEST_CASE_METHOD(memory_cap, "a workspace query answers at once, however large the layer") {
  constexpr index_t channels = index_t{1} << 32;
  constexpr index_t cells = index_t{1} << 40;
  for (const layer& l :
       {plain_layer({1, 1, cells + 1}, {2, 1, cells}), transposed_layer({1, 2, 3}, {2, 1, cells}),
        transposed_layer({1, 2, 4}, {2, 2, 1}, {.stride = cells}),
        transposed_layer({3, 1, 3}, {1, 2, cells}, {.stride = cells / 2, .padding = 1}),
        plain_layer({1, 16, cells}, {16, 16, 3}),
        plain_layer({1, channels, 40}, {channels, 1, 3}, {.groups = channels})}) {
    for (const gk::layout order : {gk::channels_first, gk::channels_last}) {
      const operands<float> none{{nullptr, l.x, order}, {nullptr, l.w}, {nullptr, l.y, order}};
      for (const pass which : passes) {
        CAPTURE(describe(l), order, which);
        CHECK(gk::workspace_size(gk::cpu{}, [&](const auto& dry) { call(dry, l, which, none); }) >
              0);
      }
    }
  }
}

}  // namespace test
