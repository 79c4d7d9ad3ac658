#include "fused/layers.hpp"
#include "support/resident.hpp"

namespace test {

TEST_CASE("a fused call keeps its temporaries on the device") {
  generator random(2);
  const auto make = []<class U>(U /*dtype*/, const values& given) {
    resident<U> made(given.sizes());
    made.set(0, given);
    return made;
  };
  for (int trial = 0; trial < 8; ++trial) {
    CAPTURE(trial);
    const fused_layer layer = random_layer(random, true);
    check_close(layer.run<float>(gk::cuda{}, make, [](const auto& tensor) { return tensor.get(); }),
                layer.exact(), 2e-5);
  }
}

}  // namespace test
