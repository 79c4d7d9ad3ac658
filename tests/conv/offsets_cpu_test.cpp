// Views that are spread past 32-bit offsets.

#include "samples.hpp"
#include "support/catch.hpp"
#include "support/spread.hpp"

namespace test {

TEST_CASE("offsets may pass 2^32 along any axis, in inputs and outputs", "[heavy]") {
  generator random(5);
  for (const layer& l : {plain_layer({2, 16, 4, 5}, {16, 16, 3, 3}, {.padding = 1}),
                         plain_layer({2, 3, 4, 18}, {3, 1, 3, 3}, {.padding = 1, .groups = 3})}) {
    const layer_values values = integer_values(l, random);
    for (const pass which : passes) {
      const gk::tensor<double> want = expected(l, which, values);
      for (const method& how : methods_for(l, which)) {
        for (int axis = 0; axis < 4; ++axis) {
          const spread<float> x(placed<float>(values.x, how.inputs), axis);
          const spread<float> w(placed<float>(values.w, how.inputs), l.w[axis] > 1 ? axis : 0);
          const spread<float> y(placed<float>(values.y, how.inputs), axis);
          const operands<float> on{x, w, y};
          run_pass(l, which, on, how);
          CAPTURE(describe(l), which, describe(how), axis);
          CHECK(relative_error(written_by(which, on), want) <= accuracy<float>);
        }
      }
    }
  }
}

}  // namespace test
