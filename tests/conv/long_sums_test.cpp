// The bound on a sum's rounding holds for any finite input, however many terms the sum has.

#include <algorithm>

#include "samples.hpp"
#include "support/catch.hpp"

namespace test {

TEST_CASE("thousands of terms that each round away stay within the bound") {
  const gk::conv_params full{.padding = 3990};
  for (const layer& l :
       {transposed_layer({1, 1, 4007}, {1, 1, 4000}, full),
        transposed_layer({1, 2, 4007}, {2, 2, 4000}, full),
        plain_layer({1, 16, 4007}, {16, 1, 4000}, {.groups = 16}),
        plain_layer({1, 16, 6002}, {16, 1, 3}, {.groups = 16}),
        plain_layer({1, 4, 6002}, {4, 4, 3}), plain_layer({1, 512, 3, 3}, {16, 512, 3, 3})}) {
    for (const pass which : passes) {
      // One term is 1, at either end of the sum, and each of the others is under half its last bit.
      layer_values values{filled(l.x, 1), filled(l.w, 1), filled(l.y, 1), filled({l.y[1]}, 0)};
      gk::tensor<double>& factor = which == pass::backward_weight ? values.y : values.w;
      for (const index_t place : {index_t{0}, factor.size() - 1}) {
        std::fill(factor.begin(), factor.end(), 0x1.fp-25);
        factor.data()[place] = 1;
        const gk::tensor<double> want = expected(l, which, values);
        for (const arrangement order : {arrangement::channels_first, arrangement::channels_last}) {
          CAPTURE(describe(l), which, place, order);
          CHECK(relative_error(compute<float>(l, which, values, {.inputs = order, .output = order}),
                               want) <= 1e-4);
        }
      }
    }
  }
}

}  // namespace test
