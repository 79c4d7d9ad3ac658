// The wgmma engine's kernels, under every kind of tiling. On the emulator, which decodes tensor
// maps and descriptors as the hardware does, this tests their arithmetic without a card.

#include "conv/samples.hpp"
#include "cuda/wgmma_mirror.hpp"

namespace test {
namespace {

template <class T>
void check_exact(const layer& l, generator& random, int tilings) {
  const auto any_arrangement = [&] {
    return *(arrangements.begin() + (pick(random, 0, 6) + 2) / 4);
  };
  const layer_values values = integer_values(l, random);
  for (const pass which : passes) {
    const bool bias = pick(random, 0, 1) == 1;
    const gk::tensor<double> want = expected(l, which, values, bias);
    for (int i = 0; i < tilings; ++i) {
      const method how{.bias = bias,
                       .inputs = any_arrangement(),
                       .output = any_arrangement(),
                       .tiling = static_cast<unsigned>(random()),
                       .wgmma = true};
      CAPTURE(describe(l), which, describe(how));
      REQUIRE(accumulator_error<T>(compute<T>(l, which, values, how), want) == 0);
    }
  }
}

/// After rounding `want` to `T`, and with NaN equal to NaN.
template <class T>
bool are_equal(const gk::tensor<double>& got, const gk::tensor<double>& want) {
  return std::ranges::equal(got, want, [](double a, double b) {
    return a == static_cast<double>(static_cast<T>(b)) || (std::isnan(a) && std::isnan(b));
  });
}

}  // namespace

TEMPLATE_TEST_CASE("wgmma is exact on small integers, in any geometry", "", float, gk::bfloat16,
                   gk::float16) {
  if (skips_without_hopper()) return;
  generator random(std::is_same_v<TestType, gk::float16> ? 1 : sizeof(TestType));
  for (int trial = 0; trial < 24; ++trial) {
    const std::array<index_t, 2> channels{8, trial % 3 == 0 ? 100 : 33};
    layer l = random_layer(random, {channels, channels, {1, 1}, trial % 3 == 0 ? 3 : 4, 3, 5, 120});
    l.params.accumulate = pick(random, 0, 3) == 0;
    if (pick(random, 0, 3) == 0) l.params.clamp = {-20, 30};
    if (l.x.count() > 0) check_exact<TestType>(l, random, 1);
  }
}

TEMPLATE_TEST_CASE("wgmma is exact where taps stack, and where phases share a patch", "", float,
                   gk::bfloat16) {
  if (skips_without_hopper()) return;
  generator random(3);
  for (const layer& l :
       {plain_layer({2, 32, 5, 9, 17}, {32, 32, 3, 3, 3}, {.padding = 1}),
        plain_layer({3, 16, 21, 19}, {40, 16, 3, 3}, {.padding = {2, 0}, .dilation = {2, 3}}),
        plain_layer({1, 72, 11, 24}, {136, 72, 3, 3}, {.padding = 1}),
        plain_layer({2, 24, 7, 8, 9}, {48, 24, 3, 3, 3}, {.stride = 2, .padding = 1}),
        plain_layer({3, 16, 2, 5, 6}, {24, 16, 1, 1, 1}),
        plain_layer({9, 40, 8, 8}, {64, 40, 2, 2}, {.stride = 2})}) {
    check_exact<TestType>(l, random, 4);
  }
}

TEST_CASE("wgmma's blocks take many tiles in turn, and a plan serves any layout") {
  if (skips_without_hopper()) return;
  generator random(4);
  const layer l = plain_layer({3, 8, 11, 1200}, {8, 8, 1, 1});
  check_exact<gk::bfloat16>(l, random, 2);
  const layer planned = plain_layer({2, 24, 9, 10}, {40, 24, 3, 3}, {.padding = 1});
  const layer_values values = integer_values(planned, random);
  for (const arrangement order : arrangements) {
    for (const pass which : {pass::forward, pass::backward_input}) {
      const method how{.backend = method::plan, .bias = true, .inputs = order, .output = order};
      CHECK(accumulator_error<gk::bfloat16>(compute<gk::bfloat16>(planned, which, values, how),
                                            expected(planned, which, values, true)) == 0);
    }
  }
}

TEMPLATE_TEST_CASE("wgmma folds the taps of a layer with few channels into them", "", float,
                   gk::float16) {
  if (skips_without_hopper()) return;
  generator random(8);
  unsigned seed = 0;
  for (const layer& l :
       {plain_layer({2, 1, 5, 11, 9}, {32, 1, 3, 3, 3}, {.padding = 1}),
        plain_layer({1, 3, 3, 19, 14}, {24, 3, 3, 7, 7}, {.stride = {1, 2, 2}, .padding = 3}),
        plain_layer({3, 3, 23, 10}, {17, 3, 3, 3},
                    {.stride = {2, 3}, .padding = {4, 0}, .dilation = 2}),
        plain_layer({2, 2, 90}, {16, 2, 11}, {.stride = 4, .padding = 5})}) {
    const layer_values values = integer_values(l, random);
    for (const arrangement order : arrangements) {
      const method how{
          .bias = true, .inputs = order, .output = order, .tiling = ++seed, .wgmma = true};
      CAPTURE(describe(l), describe(how));
      CHECK(accumulator_error<TestType>(compute<TestType>(l, pass::forward, values, how),
                                        expected(l, pass::forward, values, true)) == 0);
    }
  }
}

TEMPLATE_TEST_CASE("wgmma writes whole sums straight to a channels-last dw, and repairs them there",
                   "", float, gk::bfloat16) {
  if (skips_without_hopper()) return;
  generator random(9);
  const layer l = plain_layer({1, 40, 4, 7}, {24, 40, 3, 3});  // so small that it has one box
  layer_values values = integer_values(l, random);
  for (unsigned seed = 0; seed < 6; ++seed) {
    if (seed == 3) values.x(0, 33, 3, 6) = INFINITY;
    const method how{.output = arrangement::channels_last, .tiling = seed, .wgmma = true};
    CAPTURE(seed);
    CHECK(are_equal<TestType>(compute<TestType>(l, pass::backward_weight, values, how),
                              expected(l, pass::backward_weight, values)));
  }
}

TEST_CASE("an input gradient that no tap reaches is zero") {
  generator random(7);
  for (const layer& l :
       {plain_layer({2, 16, 1}, {16, 16, 1}, {.stride = 2, .padding = 1}),
        plain_layer({2, 16, 2, 9}, {16, 16, 1, 1}, {.stride = {3, 1}, .padding = {1, 0}})}) {
    const gk::tensor<double> dx =
        compute<gk::bfloat16>(l, pass::backward_input, integer_values(l, random));
    CHECK(std::ranges::count(dx, 0.0) == dx.size());
  }
}

TEST_CASE("a very long sum over a large target takes no scratch of the target's size") {
  const auto none = [](const gk::shape& sizes) {
    return gk::view<float>(nullptr, sizes, gk::channels_last);
  };
  const std::size_t bytes = gk::workspace_size(gk::cuda{.tf32 = true}, [&](const gk::cuda& dry) {
    gk::conv(dry, none({2, 256, 64, 64, 64}), none({256, 256, 5, 5, 5}), none({2, 256, 64, 64, 64}),
             {.padding = 2});
  });
  CHECK(bytes < 256 << 20);
}

TEST_CASE("wgmma's weight gradient adds up the several chains of a long sum", "[card]") {
  if (skips_without_hopper()) return;
  generator random(5);
  const layer l = plain_layer({2, 8, 1500, 1500}, {8, 8, 1, 1});
  check_exact<gk::float16>(l, random, 1);
}

TEMPLATE_TEST_CASE(
    "on wgmma, NaN and infinity reach only the results that the direct sum gives them to", "",
    float, gk::bfloat16) {
  if (skips_without_hopper()) return;
  generator random(6);
  for (const index_t stride : {1, 2}) {
    const layer l = plain_layer({2, 24, 7, 9}, {20, 24, 3, 3}, {.stride = stride});
    layer_values values = integer_values(l, random);
    values.x(0, 3, 0, 0) = INFINITY;
    values.x(1, 23, 6, 8) = NAN;
    values.y(1, 19, 2, 0) = -INFINITY;
    for (const pass which : passes) {
      const gk::tensor<double> want = expected(l, which, values);
      for (unsigned seed = 0; seed < 4; ++seed) {
        const gk::tensor<double> got =
            compute<TestType>(l, which, values, {.tiling = seed, .wgmma = true});
        CAPTURE(stride, which, seed);
        CHECK(are_equal<TestType>(got, want));
      }
    }
  }
}

}  // namespace test
