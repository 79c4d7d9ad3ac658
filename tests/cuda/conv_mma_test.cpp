// The mma engine's kernels, under every kind of tiling.

#include "conv/samples.hpp"
#include "support/catch.hpp"

namespace test {
namespace {

/// All passes of `trials` layers, in random layouts and with random fused steps.
template <class T>
void check_exact(const layer_limits& limits, unsigned trials) {
  generator random(sizeof(T) + static_cast<unsigned>(limits.x_channels[1]));
  const auto any_arrangement = [&] {
    return *(arrangements.begin() + (pick(random, 0, 6) + 2) / 4);
  };
  for (unsigned trial = 0; trial < trials; ++trial) {
    layer l = random_layer(random, limits);
    l.params.accumulate = pick(random, 0, 3) == 0;
    if (pick(random, 0, 3) == 0) l.params.clamp = {-20, 30};
    const layer_values values = integer_values(l, random);
    for (const pass which : passes) {
      const method how{.bias = pick(random, 0, 1) == 1,
                       .inputs = any_arrangement(),
                       .output = any_arrangement(),
                       .tiling = static_cast<unsigned>(random()),
                       .tf32 = trial % 2 == 1};
      CAPTURE(trial, describe(l), which, describe(how));
      REQUIRE(accumulator_error<T>(compute<T>(l, which, values, how),
                                   expected(l, which, values, how.bias)) == 0);
    }
  }
}

}  // namespace

TEMPLATE_TEST_CASE("any tiling is exact on small integers", "", float, double, gk::bfloat16,
                   gk::float16) {
  check_exact<TestType>({.groups = {1, 3}, .kernel = 5, .stride = 6, .dilation = 7}, 60);
  check_exact<TestType>(
      {.x_channels = {14, 70}, .y_channels = {14, 70}, .kernel = 3, .positions = 80}, 12);
  check_exact<TestType>({.x_channels = {16, 16}, .y_channels = {32, 32}, .kernel = 3}, 20);
}

TEST_CASE("large layers are exact under the tiling that they choose") {
  generator random(5);
  for (const layer& l : large_layers()) {
    const layer_values values = integer_values(l, random);
    for (const pass which : passes) {
      CAPTURE(describe(l), which);
      CHECK(accumulator_error<gk::bfloat16>(compute<gk::bfloat16>(l, which, values),
                                            expected(l, which, values)) == 0);
    }
  }
}

TEST_CASE("strides and dilations may outgrow a patch") {
  generator random(1);
  for (const layer& l :
       {plain_layer({1, 8, 8, 9}, {8, 8, 3, 3}, {.padding = {100000, 1}, .dilation = {100000, 1}}),
        plain_layer({1, 1, 9, 8}, {8, 1, 3, 3}, {.padding = {1, 100000}, .dilation = {1, 100000}}),
        plain_layer({1, 1, 140001, 2}, {2, 1, 1, 2}, {.stride = {70000, 1}})}) {
    const layer_values values = integer_values(l, random);
    for (const pass which : {pass::forward, pass::backward_weight}) {
      CAPTURE(describe(l), which);
      CHECK(relative_error(compute<float>(l, which, values, {.tiling = 1}),
                           expected(l, which, values)) == 0);
    }
  }
}

TEST_CASE("TF32 is used only on request, and has no bias") {
  generator random(2);
  const layer l = plain_layer({2, 32, 12, 12}, {32, 32, 3, 3}, {.padding = 1});
  const layer_values values = normal_values(l, random);
  for (const pass which : passes) {
    const gk::tensor<double> want = expected(l, which, values);
    const gk::tensor<double> got = compute<float>(l, which, values, {.tf32 = true});
    CAPTURE(which);
    CHECK(relative_error(compute<float>(l, which, values), want) <= accuracy<float>);
    CHECK(relative_error(got, want) > 1e-4);
    CHECK(relative_error(got, want) < 4e-4);
    CHECK(std::abs(dot(got, want) / dot(want, want) - 1) < 5e-5);
  }
}

TEST_CASE("small groups never take TF32, even with coordinates that their kernels decline") {
  generator random(4);
  const layer l = plain_layer({2, 4, 3, 40}, {4, 1, 3, 3},
                              {.padding = {1 << 29, 1}, .dilation = {1 << 29, 1}, .groups = 4});
  const layer_values values = normal_values(l, random);
  for (const pass which : passes) {
    CAPTURE(which);
    CHECK(relative_error(compute<float>(l, which, values, {.tf32 = true}),
                         expected(l, which, values)) <= accuracy<float>);
  }
}

TEMPLATE_TEST_CASE("long sums of one sign do not shrink", "", float, gk::float16) {
  generator random(3);
  const layer l = plain_layer({1, 16, 8200}, {16, 16, 8192});
  layer_values values = normal_values(l, random);
  for (auto* tensor : {&values.x, &values.w}) {
    for (double& value : *tensor) value = static_cast<double>(TestType(std::abs(value) / 4));
  }
  CHECK(accumulator_error<TestType>(compute<TestType>(l, pass::forward, values),
                                    expected(l, pass::forward, values)) <=
        (sizeof(TestType) == 4 ? 1 : 10) * accuracy<float>);
}

}  // namespace test
