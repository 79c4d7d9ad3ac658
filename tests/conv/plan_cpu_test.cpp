// Plans: what they keep, what they let change between calls, and what they refuse.

#include <utility>

#include "samples.hpp"
#include "support/refusal.hpp"

namespace test {
namespace {

constexpr std::array planned_passes{pass::forward, pass::backward_input};
constexpr std::array algorithms{gk::conv_algorithm::automatic, gk::conv_algorithm::direct,
                                gk::conv_algorithm::winograd};

/// A plan made from null pointers, and from weights that are gone when it runs.
template <class T>
gk::conv_plan<T> plan_for(const layer& l, pass which, const gk::tensor<double>& w,
                          gk::layout order = gk::channels_first) {
  return plan_pass<T>(l, which, {{nullptr, l.x, order}, placed<T>(w), {nullptr, l.y, order}});
}

template <class T>
gk::tensor<double> result_of(const gk::conv_plan<T>& plan, pass which, const layer_values& values,
                             arrangement from = {}, arrangement to = {}) {
  const placed<T> source(which == pass::forward ? values.x : values.y, from);
  const placed<T> target(filled(written_by(which, values).sizes(), nan), to);
  plan({.threads = 2}, source, target);
  return target.surroundings_intact() ? values_of(target) : filled(target.sizes(), nan);
}

}  // namespace

TEMPLATE_TEST_CASE("a plan runs on other strides than it was made for", "", float, double) {
  generator random(sizeof(TestType));
  for (layer l : small_layers()) {
    const layer_values values = normal_values(l, random);
    for (const pass which : planned_passes) {
      const gk::tensor<double> want = expected(l, which, values);
      for (const gk::layout planned : {gk::channels_first, gk::channels_last}) {
        l.params.algorithm = *(algorithms.begin() + pick(random, 0, 2));
        const auto plan = plan_for<TestType>(l, which, values.w, planned);
        for (const arrangement from : arrangements) {
          for (const arrangement to : arrangements) {
            CAPTURE(describe(l), l.params.algorithm, which, planned, from, to);
            CHECK(relative_error(result_of(plan, which, values, from, to), want) <=
                  accuracy<TestType>);
          }
        }
      }
    }
  }
}

TEST_CASE("set_weights gives the plan that the new weights would have made") {
  generator random(1);
  for (layer l : small_layers()) {
    const layer_values values = normal_values(l, random);
    for (const pass which : planned_passes) {
      for (const gk::conv_algorithm algorithm : algorithms) {
        l.params.algorithm = algorithm;
        auto plan = plan_for<float>(l, which, filled(l.w, nan));
        plan.set_weights({.threads = 3}, placed<float>(values.w, arrangement::scattered));
        CAPTURE(describe(l), which, algorithm);
        CHECK(same_bits(result_of(plan, which, values),
                        result_of(plan_for<float>(l, which, values.w), which, values)));
      }
    }
  }
}

TEST_CASE("a plan keeps infinity local without the caller's weights") {
  generator random(2);
  const layer l = plain_layer({1, 32, 8, 8, 8}, {32, 32, 3, 3, 3},
                              {.padding = 1, .algorithm = gk::conv_algorithm::winograd});
  layer_values values = normal_values(l, random);
  values.x(0, 5, 3, 4, 4) = values.y(0, 5, 3, 4, 4) = inf;
  for (const pass which : planned_passes) {
    const placed<float> w(values.w);
    const auto plan = plan_pass<float>(l, which, {{nullptr, l.x}, w, {nullptr, l.y}});
    std::fill_n(w.data(), w.size(), 0.0F);
    CHECK(relative_error(result_of(plan, which, values), expected(l, which, values)) <=
          accuracy<float>);
  }
}

TEST_CASE("a plan takes the algorithm that was asked for, and names it") {
  using enum gk::conv_algorithm;
  const auto chosen = [](index_t kernel, gk::conv_algorithm asked) {
    const layer l =
        plain_layer({1, 32, 16, 16, 16}, {32, 32, kernel, kernel, kernel}, {.algorithm = asked});
    return plan_for<float>(l, pass::forward, filled(l.w, 1)).algorithm();
  };
  CHECK(chosen(3, direct) == direct);
  CHECK(chosen(3, winograd) == winograd);
  CHECK(chosen(3, automatic) != automatic);
  CHECK(chosen(1, winograd) == direct);  // there is no multiply to save
}

TEST_CASE("a plan that was made in a dry run waits for its weights") {
  generator random(5);
  const layer l = plain_layer({1, 4, 6, 6}, {4, 4, 3, 3});
  const layer_values values = integer_values(l, random);
  const placed<float> x(values.x);
  const placed<float> w(values.w);
  const placed<float> y(values.y);
  std::vector<gk::conv_plan<float>> made;
  gk::workspace_size(gk::cpu{}, [&](const gk::cpu& dry) {
    made.push_back(gk::plan_conv(dry, x, w, y));
    made[0](dry, x, y);
  });
  check_refused(y, [&] { made[0]({}, x, y); }, {"call set_weights"});
  made[0].set_weights({}, w);
  CHECK(relative_error(result_of(made[0], pass::forward, values),
                       expected(l, pass::forward, values)) == 0);
}

TEST_CASE("a plan can be a member before it is made") {
  generator random(6);
  const layer l = plain_layer({1, 4, 6, 6}, {4, 4, 3, 3});
  const layer_values values = integer_values(l, random);
  const placed<float> x(values.x);
  const placed<float> w(values.w);
  const placed<float> y(values.y);
  struct {
    gk::conv_plan<float> plan;
  } network;
  CHECK(!network.plan);
  check_refused(y, [&] { network.plan({}, x, y); }, {"conv_plan: the plan is empty"});
  check_refused([&] { network.plan.set_weights({}, w); }, {"set_weights: the plan is empty"});
  check_refused([&] { network.plan.algorithm(); }, {"the plan is empty"});
  network.plan = gk::plan_conv(gk::cpu{}, x, w, y);
  CHECK(static_cast<bool>(network.plan));
  CHECK(relative_error(result_of(network.plan, pass::forward, values),
                       expected(l, pass::forward, values)) == 0);
}

TEST_CASE("making a plan needs no workspace, and set_weights only that of packing") {
  const layer l = plain_layer({1, 32, 16, 16, 16}, {32, 32, 3, 3, 3},
                              {.algorithm = gk::conv_algorithm::winograd});
  const gk::view<float> x(nullptr, l.x);
  const gk::view<float> y(nullptr, l.y);
  const gk::tensor<float> w(l.w);
  std::array<std::byte, 1> little{};
  const gk::cpu on{.threads = 1, .workspace = little};
  auto plan = gk::plan_conv(on, x, w, y, l.params);
  const auto to_run = gk::workspace_size(on, [&](const gk::cpu& dry) { plan(dry, x, y); });
  const auto to_pack =
      gk::workspace_size(on, [&](const gk::cpu& dry) { plan.set_weights(dry, w); });
  CHECK(to_pack < to_run / 4);
  check_refused([&] { gk::plan_conv(on, x, w, x); }, {"plan_conv: y is"});
}

TEST_CASE("a plan refuses a bad call before it writes, and still works afterwards") {
  generator random(4);
  const layer l = plain_layer({2, 4, 6, 6}, {4, 4, 3, 3}, {.padding = 1});
  const layer_values values = integer_values(l, random);
  const gk::cpu on;
  const placed<float> x(values.x);
  const placed<float> w(values.w);
  const placed<float> y(values.y);
  const placed<float> bias(values.bias);
  const gk::view<float> no_w(nullptr, l.w);
  auto plan = gk::plan_conv(on, x, w, y, l.params);
  const auto backward = gk::plan_conv_backward_input(on, y, w, x, l.params);

  check_refused([&] { gk::plan_conv(on, x, w, y); }, {"y is [2, 4, 6, 6]", "[2, 4, 4, 4]"});
  check_refused([&] { gk::plan_conv(on, x, no_w, y, l.params); }, {"w is", "null"});
  check_refused([&] { plan.set_weights(on, no_w); }, {"w is", "null"});
  check_refused([&] { plan.set_weights(on, w.slice(0, 0, 2)); }, {"w is [2, 4, 3, 3]"});
  check_refused(y, [&] { plan(on, x.slice(0, 0, 1), y); }, {"x is [1, 4, 6, 6]"});
  check_refused(y, [&] { plan(on, x, y.slice(0, 0, 1)); }, {"y is [1, 4, 6, 6]"});
  check_refused(y, [&] { plan(on, x, bias.slice(0, 0, 3), y); }, {"bias is [3]"});
  check_refused(y, [&] { plan(on, y, y); }, {"y overlaps x"});
  check_refused(x, [&] { backward(on, y, bias, x); }, {"a bias was given"});

  const auto heir = std::move(plan);
  // NOLINTNEXTLINE(bugprone-use-after-move): that use is what is refused
  check_refused(y, [&] { plan(on, x, y); }, {"moved from"});
  CHECK(relative_error(result_of(heir, pass::forward, values),
                       expected(l, pass::forward, values)) <= accuracy<float>);
}

}  // namespace test
