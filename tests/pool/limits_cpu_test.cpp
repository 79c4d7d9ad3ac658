// Windows that pass the checks, but whose sizes no memory bounds.
#include "gradkern/pool.hpp"
#include "support/catch.hpp"
#include "support/memory_cap.hpp"
#include "support/tensors.hpp"

namespace test {

// libFuzzer found that the kernels stepped from the null pointer, which UBSan reports.
TEST_CASE_METHOD(memory_cap, "pooling takes an empty x with no pointer, under any padding") {
  constexpr index_t far = index_t{1} << 50;
  const gk::view<const float> x(nullptr, {2, 19, 3, 0});
  const gk::pool_params params{.kernel = {1, far}, .padding = {0, far}};
  const gk::tensor<float> y(gk::max_pool_shape(x.sizes(), params), gk::channels_last);
  gk::max_pool(gk::cpu{}, x, y, params);
  CHECK(same_bits(y, filled({2, 19, 3, 2}, -inf)));
}

}  // namespace test
