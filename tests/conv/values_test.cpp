// What the passes compute: recorded cases, random geometries, accuracy, and non-finite values.

#include <utility>

#include "samples.hpp"
#include "support/cases.hpp"
#include "support/catch.hpp"

namespace test {
namespace {

layer layer_of(const json& item) {
  const json& given = item.at("params");
  const auto list = [&](const char* name) { return given.value(name, std::vector<index_t>{}); };
  const gk::conv_params params{list("stride"), list("pad_begin"), list("pad_end"), list("dilation"),
                               given.at("groups").get<index_t>()};
  const gk::shape x = tensor_of(item["inputs"]["x"]).sizes();
  const gk::shape w = tensor_of(item["inputs"]["w"]).sizes();
  return item["op"] == "conv_transpose2d" ? transposed_layer(x, w, params, list("output_padding"))
                                          : plain_layer(x, w, params);
}

template <class T, class On>
void check_case(const On& on, const json& item, pass which, method how) {
  const layer l = layer_of(item);
  const json& inputs = item["inputs"];
  const auto given = [&](const char* name, const gk::shape& sizes) {
    return inputs.contains(name) ? tensor_of(inputs[name]) : filled(sizes, 0);
  };
  const auto check = [&](const char* name, const auto& actual) {
    CAPTURE(item["name"].get<std::string>(), describe(how), name);
    if (!item["expected"].contains(name)) return;
    CHECK(relative_error(actual, tensor_of(item["expected"][name])) <= accuracy<T>);
  };
  const layer_values values{given("x", l.x), given("w", l.w), given("dy", l.y),
                            given("bias", {l.y[1]})};
  how.bias = inputs.contains("bias");
  constexpr std::array results{"y", "dx", "dw"};
  check(results.at(static_cast<std::size_t>(which)), compute<T>(l, which, values, how));
  if (which != pass::forward) return;

  const placed<T> dbias(filled({l.y[1]}, nan));
  gk::conv_backward_bias(on, placed<T>(values.y, how.inputs), dbias);
  check("dbias", dbias);

  if (const json::json_pointer strides("/views/w/strides"); item.contains(strides)) {
    const placed<T> x(values.x);
    const placed<T> w(values.w, item[strides].get<std::vector<index_t>>());
    const placed<T> y(filled(l.y, nan));
    run_pass<T>(l, pass::forward, {x, w, y}, how);
    check("y", y);
  }
}

/// Puts NaN, inf and -inf in one cell each.
void spoil(gk::tensor<double>& values, generator& random) {
  for (const double bad : {nan, inf, -inf}) values.flat(pick(random, 0, values.size() - 1)) = bad;
}

template <class T>
void check_every_method(const layer& l, pass which, const layer_values& values) {
  const gk::tensor<double> want = expected(l, which, values, true);
  for (const method& how : methods_for(l, which)) {
    CAPTURE(describe(l), which, describe(how));
    // Clamping shrinks the results but not their errors.
    CHECK(relative_error(compute<T>(l, which, values, how), want) <= 4 * accuracy<T>);
  }
}

}  // namespace

TEMPLATE_TEST_CASE("convolution gives the recorded cases on both back ends", "", float, double) {
  for (const json& item :
       load_cases("tensor.json", {"conv3d", "depthwise_conv2d", "conv_transpose2d"})) {
    // The cases that a formula gives are about size, which views_test.cpp covers.
    if (item["inputs"]["x"].contains("formula")) continue;
    for (const pass which : passes) {
      check_case<TestType>(gk::reference{}, item, which, {.backend = method::reference});
      for (const method& how : methods_for(layer_of(item), which)) {
        check_case<TestType>(tested{}, item, which, how);
      }
    }
  }
}

TEMPLATE_TEST_CASE("calls and plans match the reference on random geometries", "", float, double) {
  const std::array<layer_limits, 4> families{{
      {},
      {.x_channels = {14, 40}, .y_channels = {14, 34}, .kernel = 3, .stride = 2, .positions = 80},
      {.x_channels = {1, 1}, .y_channels = {1, 1}, .groups = {2, 40}, .kernel = 5},
      {.x_channels = {1, 1}, .y_channels = {2, 3}, .groups = {2, 20}},
  }};
  generator random(sizeof(TestType));
  const auto any_arrangement = [&] { return *(arrangements.begin() + pick(random, 0, 2)); };
  for (std::size_t attempt = 0; attempt < 240; ++attempt) {
    layer l = random_layer(random, families[attempt % families.size()]);
    l.params.algorithm = static_cast<gk::conv_algorithm>(pick(random, 0, 2));
    l.params.accumulate = pick(random, 0, 3) == 0;
    if (pick(random, 0, 3) == 0) l.params.clamp = {-20, 30};
    const layer_values values = integer_values(l, random);
    for (const pass which : passes) {
      const method how{.backend = pick(random, 0, 1) == 0 ? method::tested : method::plan,
                       .bias = pick(random, 0, 1) == 1,
                       .inputs = any_arrangement(),
                       .output = any_arrangement()};
      CAPTURE(attempt, describe(l), l.params.algorithm, which, describe(how));
      CHECK(relative_error(compute<TestType>(l, which, values, how),
                           expected(l, which, values, how.bias)) == 0);
    }
  }
}

TEST_CASE("the three passes are adjoint: <dy, conv(x, w)> = <dx, x> = <dw, w>", "[heavy][card]") {
  generator random(1);
  std::vector<layer> layers = large_layers();
  for (int i = 0; i < 40; ++i) layers.push_back(random_layer(random));
  for (const layer& l : layers) {
    layer_values values = normal_values(l, random);
    // Thirds need all 53 bits, so that a detour through f32 would show.
    for (auto* tensor : {&values.x, &values.w, &values.y}) {
      for (double& value : *tensor) value /= 3;
    }
    const gk::tensor<double> y = compute<double>(l, pass::forward, values);
    const double want = dot(y, values.y);
    const double bound = 1e-12 * std::sqrt(dot(y, y));
    for (const pass which : passes) {
      for (method how : methods_for(l, which)) {
        how.bias = false;
        CAPTURE(describe(l), which, describe(how));
        const double got = dot(compute<double>(l, which, values, how), written_by(which, values));
        CHECK(std::abs(got - want) <= bound);
      }
    }
  }
}

TEST_CASE("every algorithm meets its accuracy on normal data", "[heavy][card]") {
  using enum gk::conv_algorithm;
  generator random(2);
  for (layer l : {
           plain_layer({1, 32, 8, 12, 12}, {32, 32, 3, 3, 3}, {.padding = 1}),
           plain_layer({1, 256, 4, 8, 8}, {32, 256, 3, 3, 3}, {.padding = 1}),
           plain_layer({1, 32, 4, 8, 8}, {256, 32, 3, 3, 3}, {.padding = 1}),
           plain_layer({1, 16, 20, 20}, {16, 16, 7, 7}, {.padding = 3}),
           transposed_layer({1, 32, 12, 12}, {32, 32, 4, 4}, {.stride = 2, .padding = 1}),

           // Each element of these weight gradients sums over 100,000 products.
           plain_layer({2, 4, 228, 228}, {12, 4, 3, 3}, {.padding = 1}),
           plain_layer({2, 3, 228, 228}, {3, 1, 3, 3}, {.padding = 1, .groups = 3}),
       }) {
    const layer_values values = normal_values(l, random);
    for (const pass which : passes) {
      const gk::tensor<double> want = expected(l, which, values);
      for (const gk::conv_algorithm algorithm : {automatic, direct, winograd}) {
        l.params.algorithm = algorithm;
        for (const arrangement order : {arrangement::channels_first, arrangement::channels_last}) {
          const method how{.inputs = order, .output = order};
          CAPTURE(describe(l), which, algorithm, order);
          CHECK(relative_error(compute<float>(l, which, values, how), want) <= accuracy<float>);
          CHECK(relative_error(compute<double>(l, which, values, how), want) <= accuracy<double>);
        }
      }
    }
  }
}

TEST_CASE("a sum of a million products keeps its accuracy", "[card]") {
  generator random(2);
  const layer l = plain_layer({1, 8, 131080}, {8, 8, 131072});
  const layer_values values = normal_values(l, random);
  const gk::tensor<double> want = expected(l, pass::forward, values);
  for (method how : methods_for(l, pass::forward)) {
    how.bias = false;
    if (how.engine && how.engine->kind == gk::detail::engine_kind::winograd) continue;
    CAPTURE(describe(how));
    CHECK(relative_error(compute<float>(l, pass::forward, values, how), want) <= accuracy<float>);
  }
}

TEST_CASE("a depthwise kernel of very many taps keeps its accuracy") {
  generator random(2);
  const layer l = plain_layer({1, 2, 400032}, {2, 1, 400000}, {.groups = 2});
  const layer_values values = normal_values(l, random);
  CHECK(relative_error(compute<float>(l, pass::forward, values),
                       expected(l, pass::forward, values)) <= accuracy<float>);
}

TEST_CASE("a cell under very many windows keeps its accuracy", "[heavy]") {
  generator random(2);
  // The padding leaves only the middle cells, each of which meets every tap.
  const layer l = transposed_layer({1, 2, 60007}, {2, 1, 60000}, {.padding = 59999});
  const layer_values values = normal_values(l, random);
  CHECK(relative_error(compute<float>(l, pass::forward, values),
                       expected(l, pass::forward, values)) <= accuracy<float>);
}

TEMPLATE_TEST_CASE("a 16-bit weight gradient over 4096 ones is 4096", "", gk::bfloat16,
                   gk::float16) {
  for (const index_t groups : {1, 4, 16}) {
    const layer l = plain_layer({1, 16, 66, 66}, {16, 16 / groups, 3, 3}, {.groups = groups});
    const layer_values ones{filled(l.x, 1), filled(l.w, 1), filled(l.y, 1), filled({16}, 1)};
    for (const arrangement order : arrangements) {
      CAPTURE(groups, order);
      const auto dw = compute<TestType>(l, pass::backward_weight, ones, {.inputs = order});
      CHECK(relative_error(dw, filled(l.w, 4096)) == 0);
    }
  }
}

TEMPLATE_TEST_CASE("NaN and infinity reach only the outputs that the direct sum gives them to", "",
                   float, double) {
  generator random(sizeof(TestType));
  for (layer l : small_layers()) {
    const layer_values finite = normal_values(l, random);
    layer_values bad_x = finite;
    layer_values bad_dy = finite;
    spoil(bad_x.x, random);
    spoil(bad_dy.y, random);
    check_every_method<TestType>(l, pass::forward, bad_x);
    check_every_method<TestType>(l, pass::backward_input, bad_dy);
    check_every_method<TestType>(l, pass::backward_weight, l.transposed ? bad_dy : bad_x);
    // The other factor meets the padding, and what that gives is unspecified.
    if (!l.params.padding.is_set()) {
      check_every_method<TestType>(l, pass::backward_weight, l.transposed ? bad_x : bad_dy);
    }

    // A clamp must not hide an infinity from the check of a tile, nor a second try add twice.
    l.params.clamp = {-10, 10};
    l.params.accumulate = true;
    check_every_method<TestType>(l, pass::forward, bad_x);
  }
}

TEMPLATE_TEST_CASE("the bias gradient is exact on small integers in every layout", "", float,
                   double) {
  generator random(sizeof(TestType));
  for (const gk::shape& sizes : std::vector<gk::shape>{{3, 1, 37},
                                                       {2, 19, 1, 1},
                                                       {2, 5, 7, 9},
                                                       {1, 300, 5, 6, 7},
                                                       {3, 3, 20, 30, 41},
                                                       {2, 2, 3, 2500, 1},
                                                       {0, 4, 5}}) {
    const gk::tensor<double> dy = random_integers(sizes, random);
    const gk::tensor<double> old = random_integers({sizes[1]}, random);
    for (const bool accumulate : {false, true}) {
      gk::tensor<double> want = accumulate ? old : filled(old.sizes(), 0);
      for (index_t k = 0; k < want.size(); ++k) {
        for_each_element(dy.slice(1, k, k + 1), [&](double value) { want(k) += value; });
      }
      for (const arrangement order : arrangements) {
        const auto check = [&](const auto& on) {
          CAPTURE(to_string(sizes), accumulate, order);
          const placed<TestType> dbias(accumulate ? old : filled(old.sizes(), nan), gk::shape{-2});
          gk::conv_backward_bias(on, placed<TestType>(dy, order), dbias,
                                 {.accumulate = accumulate});
          CHECK(relative_error(dbias, want) == 0);
          CHECK(dbias.surroundings_intact());
        };
        check(gk::reference{});
        check(tested{});
      }
    }
  }
}

TEST_CASE("a long bias gradient keeps its accuracy") {
  generator random(3);
  gk::tensor<double> dy = random_normal({2, 3, 500, 1000}, random);
  // Terms of one sign are the ones that make a running sum drift.
  for (double& value : dy) value = std::abs(value);
  const gk::tensor<double> want({3});
  gk::conv_backward_bias(gk::reference{}, dy, want);
  for (const arrangement order : arrangements) {
    CAPTURE(order);
    const gk::tensor<float> dbias({3});
    gk::conv_backward_bias(tested{}, placed<float>(dy, order), dbias);
    CHECK(relative_error(dbias, want) <= accuracy<float>);
  }
}

}  // namespace test
