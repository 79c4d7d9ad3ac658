// Every engine against the reference, on seeded random geometries.

#include "conv/compute.hpp"
#include "conv/samples.hpp"
#include "support/catch.hpp"

namespace {

using gk::detail::engine_choice;
using gk::detail::engine_kind;
using test::pick;

test::arrangement any_arrangement(test::generator& random) {
  return test::arrangements[static_cast<std::size_t>((pick(random, 0, 6) + 2) / 4)];
}

/// Halves between small integers.
test::layer_values fractional_values(const test::layer& l, test::generator& random) {
  test::layer_values values = test::integer_values(l, random);
  for (auto* factor : {&values.x, &values.w}) {
    for (double& value : *factor) value += 0.5;
  }
  return values;
}

/// Runs each pass that the engine admits of `trials` layers, in random layouts and with random
/// fused steps, on small integers. `choice(random)` gives the engine. Where a `tolerance` allows
/// for Winograd, the factors are not whole, or its guard would take the direct sum.
template <class T, class Choice>
void check_engine(const test::layer_limits& limits, int trials, double tolerance, Choice choice) {
  test::generator random(sizeof(T) + static_cast<unsigned>(limits.x_channels[1]));
  int ran = 0;
  for (int trial = 0; trial < trials; ++trial) {
    test::layer l = test::random_layer(random, limits);
    l.params.accumulate = pick(random, 0, 3) == 0;
    if (pick(random, 0, 3) == 0) l.params.clamp = {-20, 30};
    const test::layer_values values =
        tolerance > 0 ? fractional_values(l, random) : test::integer_values(l, random);
    for (const test::pass which : test::passes) {
      const test::method how{.threads = static_cast<int>(pick(random, 1, 3)),
                             .bias = pick(random, 0, 1) == 1,
                             .inputs = any_arrangement(random),
                             .output = any_arrangement(random),
                             .engine = choice(random)};
      if (!test::admits<T>(l, which, how)) continue;
      ++ran;
      CAPTURE(trial, describe(l), which, how.threads, how.bias, how.inputs, how.output);
      REQUIRE(test::accumulator_error<T>(test::compute<T>(l, which, values, how),
                                         test::expected(l, which, values, how.bias)) <= tolerance);
    }
  }
  CHECK(ran >= trials);
}

template <class T>
void check_exact(engine_kind kind, const test::layer_limits& limits, int trials) {
  check_engine<T>(limits, trials, 0, [&](test::generator& random) {
    return engine_choice{.kind = kind, .pads_rows = pick(random, 0, 1) == 1};
  });
}

}  // namespace

TEMPLATE_TEST_CASE("the direct engines are exact on small integers", "", float, double,
                   gk::bfloat16, gk::float16) {
  for (const engine_kind kind :
       {engine_kind::direct, engine_kind::width_lanes, engine_kind::input_channel_lanes}) {
    CAPTURE(kind);
    check_exact<TestType>(kind, {.groups = {1, 5}, .dilation = 7}, 150);
    check_exact<TestType>(
        kind, {.x_channels = {14, 40}, .y_channels = {14, 34}, .kernel = 3, .positions = 80}, 30);
    check_exact<TestType>(
        kind, {.x_channels = {16, 16}, .y_channels = {32, 32}, .kernel = 3, .positions = 80}, 20);
  }
}

TEMPLATE_TEST_CASE("the unfolded engine is exact on small integers", "", float, double,
                   gk::bfloat16, gk::float16) {
  const auto any_variant = [](test::generator& random) {
    const auto coin = [&] { return pick(random, 0, 1) == 1; };
    return engine_choice{.kind = engine_kind::unfolded, .unfolded{coin(), coin(), coin()}};
  };
  check_engine<TestType>({.groups = {1, 5}, .kernel = 7, .dilation = 7}, 300, 0, any_variant);
  check_engine<TestType>(
      {.x_channels = {14, 40}, .y_channels = {14, 70}, .kernel = 3, .positions = 80}, 40, 0,
      any_variant);
}

TEST_CASE("the unfolded engine is exact across its blocks") {
  test::generator random(1);
  for (const test::layer& l : test::unusual_layers()) {
    const test::layer_values values = test::integer_values(l, random);
    for (const test::pass which : test::passes) {
      const gk::tensor<double> want = test::expected(l, which, values, true);
      for (int variant = 0; variant < 8; ++variant) {
        const bool last = variant % 2 == 1;
        const auto order =
            last ? test::arrangement::channels_last : test::arrangement::channels_first;
        const test::method how{
            .threads = 1 + variant / 4,
            .bias = true,
            .inputs = order,
            .output = order,
            .engine = engine_choice{.kind = engine_kind::unfolded,
                                    .unfolded{variant / 2 % 2 == 1, last, variant < 4}}};
        CAPTURE(describe(l), which, variant);
        REQUIRE(test::relative_error(test::compute<float>(l, which, values, how), want) == 0);
      }
    }
  }
}

TEMPLATE_TEST_CASE("Winograd agrees with the reference for every tile", "", float, double,
                   gk::bfloat16, gk::float16) {
  const double tolerance = sizeof(TestType) == 8 ? 1e-13 : 2e-5;
  const auto any_tile = [](test::generator& random) {
    const gk::index_t weights = pick(random, 0, 2);
    return engine_choice{engine_kind::winograd,
                         {pick(random, 1, 4), pick(random, 1, 4), pick(random, 1, 4)},
                         weights > 0,
                         weights > 1};
  };
  check_engine<TestType>({.kernel = 6}, 200, tolerance, any_tile);
  check_engine<TestType>(
      {.x_channels = {14, 40}, .y_channels = {14, 34}, .kernel = 3, .positions = 80}, 40, tolerance,
      any_tile);
}

TEST_CASE("a dilation far beyond the input stays within the depthwise engines' memory") {
  test::generator random(1);
  for (const gk::index_t dilation : {9, 36, 100000}) {
    const test::layer l =
        test::plain_layer({1, 16, 8, 64}, {16, 1, 3, 3},
                          {.padding = {dilation, 1}, .dilation = {dilation, 1}, .groups = 16});
    const test::layer_values values = test::integer_values(l, random);
    for (const test::pass which : test::passes) {
      for (const engine_kind kind :
           {engine_kind::depthwise_channels, engine_kind::depthwise_width}) {
        CAPTURE(dilation, which, kind);
        CHECK(test::relative_error(
                  test::compute<float>(l, which, values, {.engine = engine_choice{kind}}),
                  test::expected(l, which, values)) == 0);
      }
    }
  }
}

TEST_CASE("Winograd takes thousands of channels in one block") {
  test::generator random(1);
  const test::layer l = test::plain_layer({1, 4, 4, 4}, {4096, 4, 3, 3}, {.padding = 1});
  const test::layer_values values = fractional_values(l, random);
  const test::method how{
      .threads = 1, .bias = true, .engine = engine_choice{engine_kind::winograd, {1, 2, 2}, true}};
  CHECK(test::relative_error(test::compute<float>(l, test::pass::forward, values, how),
                             test::expected(l, test::pass::forward, values, true)) <= 1e-6);
}

TEMPLATE_TEST_CASE("the depthwise engines are exact on small integers", "", float, double,
                   gk::bfloat16, gk::float16) {
  for (const engine_kind kind : {engine_kind::depthwise_channels, engine_kind::depthwise_width}) {
    CAPTURE(kind);
    check_exact<TestType>(
        kind,
        {.x_channels = {1, 1}, .y_channels = {1, 1}, .groups = {1, 40}, .kernel = 7, .dilation = 5},
        200);
    check_exact<TestType>(kind,
                          {.x_channels = {1, 1},
                           .y_channels = {1, 1},
                           .groups = {16, 20},
                           .kernel = 17,
                           .dilation = 2,
                           .positions = 30},
                          12);
    // In channels-last, the cells of a row then share a few cache sets, which changes the sweeps.
    check_exact<TestType>(kind,
                          {.x_channels = {1, 1},
                           .y_channels = {1, 1},
                           .groups = {256, 256},
                           .kernel = 3,
                           .positions = 150},
                          12);
  }
}
