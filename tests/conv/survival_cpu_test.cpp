// Convolution short of memory, on many threads, and at great sizes.

#include <set>

#include "samples.hpp"
#include "support/scale.hpp"
#include "support/survival.hpp"

namespace test {
namespace {

using gk::detail::engine_choice;
using gk::detail::engine_kind;

gk::layout layout_of(arrangement how) {
  return how == arrangement::channels_last ? gk::channels_last : gk::channels_first;
}

method running_on(const gk::cpu& on, method how) {
  how.threads = on.threads;
  how.workspace = on.workspace;
  how.executor = on.executor;
  return how;
}

/// Visits each pass of each small layer, on each engine and through a plan.
void for_each_trial(const std::function<void(const trial&, pass, const method&)>& visit) {
  generator random(1);
  for (const layer& l : small_layers()) {
    const layer_values values = normal_values(l, random);
    for (const pass which : passes) {
      std::vector<method> methods = methods_for(l, which);
      methods.push_back({.backend = method::plan});
      for (const method& how : methods) {
        const placed<float> x(values.x, how.inputs);
        const placed<float> w(values.w, how.inputs);
        const placed<float> y(values.y, how.inputs);
        const placed<float> bias(values.bias);
        const trial run = [&](const gk::cpu& on) {
          const gk::tensor<float> output(written_by(which, l), layout_of(how.output));
          operands<float> all{x, w, y, bias};
          written_by(which, all) = output;
          run_pass(l, which, all, running_on(on, how));
          return outputs{values_of(output)};
        };
        CAPTURE(describe(l), which, describe(how));
        visit(run, which, how);
      }
    }
  }
}

void check_bias_gradient(trial_check check) {
  generator random(2);
  for (const arrangement how : arrangements) {
    const placed<float> dy(random_normal({2, 20, 50, 51}, random), how);
    check([&](const gk::cpu& on) {
      const gk::tensor<float> dbias({dy.size(1)});
      gk::conv_backward_bias(on, dy, dbias);
      return outputs{values_of(dbias)};
    });
  }
}

/// A Winograd plan, which takes scratch both to pack its weights and to run.
struct planned_layer {
  explicit planned_layer(generator random)
      : x(random_normal({1, 32, 6, 8, 8}, random)),
        w(random_normal({32, 32, 3, 3, 3}, random)),
        plan(gk::plan_conv(gk::cpu{.threads = 1}, x, w, gk::view<float>(nullptr, x.sizes()),
                           {.padding = 1, .algorithm = gk::conv_algorithm::winograd})) {}

  outputs operator()(const gk::cpu& on) const {
    const gk::tensor<float> y(x.sizes());
    plan(on, x, y);
    return {values_of(y)};
  }

  placed<float> x, w;
  gk::conv_plan<float> plan;
};

/// Every pass of a layer that keeps its first spatial size, stretched along that axis.
template <class T>
scenario stretched_layer(const layer& small, const method& how) {
  return [=](index_t times, const runner& run) {
    constexpr double tolerance = sizeof(T) == 2 ? 1e-2 : 1e-4;
    const stretch along{2, times, layout_of(how.inputs)};
    generator random(3);
    layer_values values = integer_values(small, random);
    values.x = along.periodic(values.x);
    values.y = along.periodic(values.y);
    const auto scale = [&](index_t third, index_t factor) {
      for_each_element(along.third(values.y, third),
                       [&](double& value) { value *= static_cast<double>(factor); });
    };
    const auto call_of = [&](pass which, const operands<T>& all) {
      return
          [&, which, all](const gk::cpu& on) { run_pass(small, which, all, running_on(on, how)); };
    };
    const placed<T> w(values.w);
    {
      const stretched<T> x(values.x, along);
      const stretched<T> y(filled(small.y, nan), along);
      run("forward", call_of(pass::forward, {x, w, y}));
      CHECK(y.error(expected(small, pass::forward, values)) < tolerance);
    }
    {
      const stretched<T> dx(filled(small.x, nan), along);
      const stretched<T> dy(values.y, along);
      run("backward input", call_of(pass::backward_input, {dx, w, dy}));
      CHECK(dx.error(expected(small, pass::backward_input, values)) < tolerance);
    }
    // The last third is made to weigh as much as all the repeats, or its loss would not show.
    scale(2, static_cast<index_t>(std::bit_ceil(static_cast<std::size_t>(times))));
    const stretched<T> x(values.x, along);
    const stretched<T> dy(values.y, along);
    const gk::tensor<T> dbias({small.y[1]});
    run("backward weight", call_of(pass::backward_weight, {x, w, dy}));
    run("backward bias", [&](const gk::cpu& on) { gk::conv_backward_bias(on, dy, dbias); });
    scale(1, 3 * times - 2);
    gk::conv_backward_bias(gk::reference{}, values.y, values.bias);
    CHECK(relative_error(w, expected(small, pass::backward_weight, values)) < tolerance);
    CHECK(relative_error(dbias, values.bias) < tolerance);
  };
}

}  // namespace

TEST_CASE("convolution survives each failed allocation", "[heap]") {
  if (!can_fail_allocations()) return;
  for_each_trial([](const trial& run, pass, const method&) { check_failed_allocations(run); });
  check_bias_gradient(check_failed_allocations);
}

TEST_CASE("a plan keeps its weights when it fails to take new ones", "[heap]") {
  if (!can_fail_allocations()) return;
  planned_layer first(generator(4));
  const gk::tensor<float> zeros(first.w.sizes());
  const gk::cpu on{.threads = 1};
  const outputs before = first(on);
  fail_each_allocation([&] { first.plan.set_weights(on, zeros); },
                       [&] { CHECK(all_same_bits(first(on), before)); });
  CHECK(relative_error(first(on)[0], filled(first.x.sizes(), 0)) == 0);
}

TEST_CASE("a tensor keeps its values when it fails to copy another", "[heap]") {
  if (!can_fail_allocations()) return;
  gk::tensor<double> kept = filled({2, 3}, 1);
  fail_each_allocation(
      [&] {
        const gk::tensor<double> zeros({7});
        kept = zeros;
      },
      [&] {
        CHECK(same_bits(kept, filled({2, 3}, 1)));
      });
  CHECK(same_bits(kept, filled({7}, 0)));
}

TEST_CASE("every engine serves many callers, and shares out its work", "[threads]") {
  std::set<std::pair<engine_kind, pass>> tried;
  std::set<std::pair<engine_kind, pass>> shared;
  for_each_trial([&](const trial& run, pass which, const method& how) {
    const bool on_several = shares_work(run);
    if (!how.engine) return check_many_callers(run);
    if (tried.emplace(how.engine->kind, which).second) check_many_callers(run);
    if (on_several) shared.emplace(how.engine->kind, which);
  });
  for (const auto& pair : tried) {
    CAPTURE(pair.first, pair.second);
    CHECK(shared.contains(pair));
  }
  check_bias_gradient(check_on_threads);
}

TEST_CASE("one plan runs from several threads at once", "[threads]") {
  const planned_layer shared(generator(5));
  check_on_threads(std::cref(shared));
}

TEST_CASE("every engine runs on more than 2^31 elements", "[.long]") {
  const auto check = [](const layer& l, arrangement order, const engine_choice& engine) {
    const method how{.inputs = order, .output = order, .engine = engine};
    CAPTURE(describe(l), describe(how));
    REQUIRE(admits(l, pass::forward, how));
    check_over_2_to_31(l.x.count(), 10, stretched_layer<gk::bfloat16>(l, how));
  };
  const layer dense = plain_layer({1, 16, 36, 250}, {16, 16, 3, 3}, {.padding = 1});
  const layer thin = plain_layer({1, 1, 36, 2050}, {1, 1, 3, 3}, {.padding = 1});
  const layer narrowing = plain_layer({1, 16, 36, 250}, {1, 16, 3, 3}, {.padding = 1});
  const layer depthwise =
      plain_layer({1, 16, 36, 250}, {16, 1, 3, 3}, {.padding = 1, .groups = 16});
  check(dense, arrangement::channels_last, {engine_kind::direct});
  check(dense, arrangement::channels_first, {engine_kind::winograd, {1, 4, 4}});
  check(thin, arrangement::channels_first, {engine_kind::width_lanes});
  check(narrowing, arrangement::channels_last, {engine_kind::input_channel_lanes});
  check(depthwise, arrangement::channels_last, {engine_kind::depthwise_channels});
  check(depthwise, arrangement::channels_first, {engine_kind::depthwise_width});
}

TEST_CASE("convolution at ten times its usual size", "[.long]") {
  const gk::shape x{1, 32, 12, 48, 48};
  check_tenfold("dense conv3d", 4,
                stretched_layer<float>(plain_layer(x, {32, 32, 3, 3, 3}, {.padding = 1}), {}));
  check_tenfold(
      "depthwise conv3d", 4,
      stretched_layer<float>(plain_layer(x, {32, 1, 3, 3, 3}, {.padding = 1, .groups = 32}), {}));
}

}  // namespace test
