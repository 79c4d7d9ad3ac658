// Empty tensors, whose other axes no memory bounds. libFuzzer found such ones.
#include "spd/operations.hpp"
#include "support/catch.hpp"
#include "support/memory_cap.hpp"

namespace test::spd {

TEST_CASE_METHOD(memory_cap, "an empty SPD call takes no time or memory, whatever its other axes") {
  constexpr index_t many = index_t{1} << 26;
  const backend on{1};
  for (const gk::shape& sizes : {gk::shape{many, many, 0, 0}, gk::shape{0, 1, many, many},
                                 gk::shape{0, many * many, 1, 1}}) {
    INFO(to_string(sizes));
    const values x(sizes);
    const values mean({sizes[0], sizes[2], sizes[3]});
    CHECK_NOTHROW(f64::forward(on, "logm", {x}, {x}));
    CHECK_NOTHROW(f64::backward(on, "log_map", x, {x, x}, {x, x}));
    CHECK(f64::mean(on, {x}, mean).converged);
    CHECK_NOTHROW(f64::covariance(on, values({sizes[0], sizes[1], sizes[2], 2}), x, {}));
  }
}

}  // namespace test::spd
