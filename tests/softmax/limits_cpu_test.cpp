// Empty tensors, whose other axes no memory bounds. libFuzzer found such ones.
#include "gradkern/core/tensor.hpp"
#include "gradkern/softmax.hpp"
#include "support/catch.hpp"
#include "support/memory_cap.hpp"

namespace gk = gradkern;

TEST_CASE_METHOD(test::memory_cap, "an empty softmax takes no memory, however long its rows") {
  const gk::tensor<float> x({0, gk::index_t{1} << 43, 2});
  const gk::softmax_params params{.axis = GENERATE(0, 1, 2)};
  const auto both_passes = [&](const gk::cpu& on) {
    gk::softmax(on, x, x, params);
    gk::softmax_backward(on, x, x, x, params);
  };
  CHECK(gk::workspace_size(gk::cpu{}, both_passes) == 0);
  CHECK_NOTHROW(both_passes({}));
}
