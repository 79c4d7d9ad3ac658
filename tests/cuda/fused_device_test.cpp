#include "fused/layers.hpp"
#include "support/resident.hpp"
#include "support/tested.hpp"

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

namespace {

/// A depthwise layer in both layouts. The trial decides which steps it has.
template <class T>
void check_depthwise(const gk::shape& x, index_t taps, index_t stride, int trial) {
  generator random(3);
  gk::shape w{x[1], 1};
  while (w.rank() < x.rank()) w.push_back(taps);
  fused_layer layer(x, w, {.stride = stride, .padding = taps / 2, .groups = x[1]}, false, random);
  layer.after = static_cast<sharing>(1 + trial % 3);
  layer.last = trial % 4 == 3 ? gk::activation{} : gk::silu;
  layer.keeps_preactivation = layer.last == gk::silu;
  layer.has_residual = trial % 2 == 0;
  layer.in_place = trial % 4 == 2;
  layer.wants_dx = false;
  const fused_results exact = layer.exact();
  for (const arrangement how : {arrangement::channels_first, arrangement::channels_last}) {
    CAPTURE(trial, how);
    layer.how = how;
    check_close(layer.run<T>(tested{}), exact, sizeof(T) == 2 ? 2e-3 : 2e-5);
  }
}

}  // namespace

TEST_CASE("the sliding kernels' epilogue gives what the separate calls give") {
  check_depthwise<float>({2, 8, 9, 7}, 3, 1, 0);
  check_depthwise<gk::float16>({2, 8, 9, 7}, 3, 1, 2);
  check_depthwise<gk::float16>({2, 8, 19, 7}, 3, 2, 4);
  check_depthwise<float>({1, 3, 19, 9}, 5, 2, 1);
}

TEST_CASE("the banded kernels' epilogue and moments give what the separate calls give") {
  check_depthwise<gk::float16>({5, 14, 28, 30}, 3, 1, 2);
  check_depthwise<gk::float16>({1, 8, 126, 31}, 7, 1, 0);
  check_depthwise<gk::float16>({3, 30, 7, 14, 28}, 3, 1, 3);
  check_depthwise<gk::float16>({2, 14, 5, 14, 28}, 5, 1, 1);
}

TEST_CASE("the banded kernels take moments in runs of tiles that cross samples", "[card]") {
  check_depthwise<gk::float16>({5, 96, 7, 14, 28}, 3, 1, 0);
  check_depthwise<gk::float16>({40, 96, 28, 28}, 5, 1, 2);
}

}  // namespace test
