// The sliding, the tiled and the banded kernels, which take depthwise layers and small groups.

#include "conv/samples.hpp"
#include "support/catch.hpp"

namespace test {
namespace {

/// Puts a NaN and an infinity in, of which one is in the last cell, next to any overhang.
gk::tensor<double> spoiled(gk::tensor<double> values, generator& random) {
  values.flat(pick(random, 0, values.size() - 1)) = inf;
  values.flat(values.size() - 1) = nan;
  return values;
}

/// All passes in all layouts, with random fused steps. The tensor that a pass slides over is
/// spoiled, and only the direct sum's own outputs may show it.
template <class T>
void check_exact(layer l, generator& random) {
  l.params.accumulate = pick(random, 0, 2) == 0;
  if (pick(random, 0, 2) == 0) l.params.clamp = {-6, 9};
  const layer_values finite = integer_values(l, random);
  const bool bias = pick(random, 0, 1) == 1;
  for (const pass which : passes) {
    layer_values values = finite;
    const bool slides_over_x =
        which == pass::backward_weight ? !l.transposed : which == pass::forward;
    gk::tensor<double>& source = slides_over_x ? values.x : values.y;
    source = spoiled(source, random);
    const gk::tensor<double> want = expected(l, which, values, bias);
    for (const arrangement order : arrangements) {
      const arrangement other = *(arrangements.begin() + pick(random, 0, 2));
      const bool mixed = order == arrangement::scattered;
      const method how{.bias = bias, .inputs = mixed ? other : order, .output = order};
      CAPTURE(describe(l), which, describe(how));
      REQUIRE(accumulator_error<T>(compute<T>(l, which, values, how), want) == 0);
    }
  }
}

/// A depthwise layer with a square kernel, padded at random.
layer square_layer(const gk::shape& x, index_t taps, index_t stride, index_t dilation,
                   generator& random) {
  const auto padding = [&] { return pick(random, 0, dilation * (taps - 1)); };
  return plain_layer(x, {x[1], 1, taps, taps},
                     {.stride = stride,
                      .padding = {padding(), padding()},
                      .padding_end = {padding(), padding()},
                      .dilation = dilation,
                      .groups = x[1]});
}

/// A depthwise layer of stride 1, plain or transposed, whose padding about keeps its size.
layer nearly_same_layer(const gk::shape& x, const gk::shape& kernel, generator& random) {
  gk::shape w{x[1], 1};
  gk::shape padding;
  for (const index_t taps : kernel) {
    w.push_back(taps);
    padding.push_back(pick(random, taps / 2 - 1, taps / 2 + 1));
  }
  const gk::conv_params params{.padding = padding, .groups = x[1]};
  return pick(random, 0, 3) == 0 ? transposed_layer(x, w, params) : plain_layer(x, w, params);
}

}  // namespace

TEMPLATE_TEST_CASE("the usual square kernels are exact, in packets and one channel at a time", "",
                   float, double, gk::bfloat16, gk::float16) {
  generator random(sizeof(TestType));
  for (const gk::shape& x :
       {gk::shape{2, 8, 37, 15}, gk::shape{1, 3, 15, 300}, gk::shape{3, 76, 14, 13}}) {
    for (const index_t taps : {3, 5, 7}) {
      check_exact<TestType>(square_layer(x, taps, 1, 1, random), random);
      check_exact<TestType>(square_layer(x, taps, 2, 1, random), random);
      check_exact<TestType>(square_layer(x, taps, 1, 2, random), random);
    }
  }
}

TEST_CASE("banded products are exact, with any padding and any overhang of their tiles") {
  generator random(3);
  // Each of these fills enough of its tiles for the banded kernels.
  check_exact<gk::bfloat16>(nearly_same_layer({2, 15, 30, 30}, {3, 3}, random), random);
  check_exact<gk::float16>(nearly_same_layer({1, 30, 26, 22}, {5, 5}, random), random);
  check_exact<gk::bfloat16>(nearly_same_layer({2, 14, 12, 24}, {5, 2}, random), random);
  check_exact<gk::bfloat16>(nearly_same_layer({2, 14, 12, 40}, {7, 7}, random), random);
  check_exact<gk::float16>(nearly_same_layer({1, 8, 30, 61}, {7, 7}, random), random);
  check_exact<gk::float16>(nearly_same_layer({1, 14, 9, 12, 26}, {3, 3, 3}, random), random);
  check_exact<gk::bfloat16>(nearly_same_layer({2, 14, 6, 12, 26}, {5, 5, 5}, random), random);
}

TEST_CASE("banded products are exact in long runs of tiles", "[card]") {
  generator random(4);
  check_exact<gk::bfloat16>(nearly_same_layer({9, 200, 26, 40}, {5, 5}, random), random);
  check_exact<gk::float16>(nearly_same_layer({2, 8, 19, 30, 61}, {5, 5, 5}, random), random);
  check_exact<gk::bfloat16>(nearly_same_layer({3, 54, 9, 28, 28}, {3, 3, 3}, random), random);
}

TEMPLATE_TEST_CASE("small groups are exact with any window", "", float, double, gk::bfloat16,
                   gk::float16) {
  generator random(sizeof(TestType));
  for (const layer_limits& limits :
       {layer_limits{.x_channels = {1, 1}, .y_channels = {1, 1}, .groups = {1, 20}, .kernel = 10},
        layer_limits{.x_channels = {1, 2}, .y_channels = {1, 9}, .groups = {2, 9}, .stride = 5},
        layer_limits{.x_channels = {3, 8}, .y_channels = {3, 8}, .groups = {2, 3}, .kernel = 3}}) {
    for (int trial = 0; trial < 12; ++trial)
      check_exact<TestType>(random_layer(random, limits), random);
  }
}

TEST_CASE("long kernels, and layers of several tiles along each axis, are exact") {
  generator random(1);
  for (const layer& l : {
           plain_layer({1, 2, 40, 36}, {2, 1, 31, 31}, {.padding = 15, .groups = 2}),
           plain_layer({2, 5, 9, 70}, {5, 1, 1, 21}, {.padding = {0, 10}, .groups = 5}),
           plain_layer({2, 5, 70, 9}, {5, 1, 21, 1}, {.padding = {10, 0}, .groups = 5}),
           plain_layer({19, 6, 700}, {6, 1, 4}, {.padding = 3, .padding_end = 0, .groups = 6}),
           plain_layer({1, 2, 3000}, {2, 1, 3}, {.dilation = 512, .groups = 2}),
           plain_layer({9, 8, 20, 21}, {8, 1, 3, 3}, {.padding = 18, .dilation = 18, .groups = 8}),
           plain_layer({9, 8, 20, 21}, {8, 2, 3, 3}, {.padding = 12, .dilation = 12, .groups = 4}),
           plain_layer({1, 3, 11, 35, 40}, {3, 1, 3, 3, 3}, {.padding = 1, .groups = 3}),
           plain_layer({2, 4, 9, 6, 7}, {4, 1, 5, 1, 1}, {.padding = {2, 0, 0}, .groups = 4}),
           plain_layer({2, 4, 5, 9, 8}, {4, 1, 1, 3, 3}, {.stride = 2, .padding = 1, .groups = 4}),
           plain_layer({1, 16, 5, 6, 7}, {16, 8, 3, 5, 5}, {.padding = 1, .groups = 2}),
           plain_layer({40, 70, 4, 4}, {140, 1, 3, 3}, {.padding = 1, .groups = 70}),
           transposed_layer({1, 3, 5, 6}, {3, 1, 16, 16}, {.stride = 8, .padding = 4, .groups = 3}),
       }) {
    check_exact<float>(l, random);
  }
}

TEST_CASE("a depthwise weight gradient of many terms of one sign keeps its accuracy") {
  generator random(2);
  for (const index_t taps : {3, 4}) {
    const layer l = plain_layer({2, 4, 40000, 4}, {4, 1, taps, taps}, {.groups = 4});
    layer_values values = normal_values(l, random);
    for (auto* tensor : {&values.x, &values.y}) {
      for (double& value : *tensor) value = std::abs(value);
    }
    const gk::tensor<double> want = expected(l, pass::backward_weight, values);
    for (const arrangement order : {arrangement::channels_first, arrangement::channels_last}) {
      CAPTURE(taps, order);
      CHECK(relative_error(compute<float>(l, pass::backward_weight, values, {.inputs = order}),
                           want) <= accuracy<float>);
    }
  }
}

}  // namespace test
