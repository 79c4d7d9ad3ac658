// Each engine of the CPU, with each step inside it.

#include <cmath>
#include <optional>
#include <vector>

#include "fused/layers.hpp"
#include "gradkern/ops/conv/trial.hpp"

namespace test {
namespace {

using gk::detail::engine_choice;
using gk::detail::engine_kind;
using gk::detail::step_set;

/// What a back end has run inside its kernels.
struct step_log {
  static void add(step_set& all, step_set more) {
    all = {all.prologue || more.prologue, all.epilogue || more.epilogue,
           all.moments || more.moments, all.slope || more.slope};
  }

  step_set in_data_pass, in_weight_gradient;
};

/// The CPU, which takes every step on one engine if that can. With no engine, it chooses for
/// itself.
struct fusing {
  using is_backend = void;
  // NOLINTBEGIN(readability-redundant-member-init)
  std::optional<engine_choice> engine{};
  step_log* log = nullptr;
  int threads = 0;
  bool declines = false;  ///< every step
  gk::workspace workspace{};
  // NOLINTEND(readability-redundant-member-init)

  gk::cpu cpu() const { return {.threads = threads, .workspace = workspace}; }

  template <class Problem>
  friend void run(const fusing& self, const Problem& problem) {
    if constexpr (requires { problem.steps; }) {
      step_log::add(
          requires { problem.moments; } ? self.log->in_data_pass : self.log->in_weight_gradient,
          problem.steps);
      if (self.engine) {
        REQUIRE(run(self.cpu(), gk::detail::engine_trial<Problem>{problem, *self.engine}));
        return;
      }
    }
    run(self.cpu(), problem);
  }

  template <class Problem>
  friend step_set run(const fusing& self, const gk::detail::fusion_query<Problem>& query) {
    if (self.declines) return {};
    if (!self.engine) return run(self.cpu(), query);
    const auto takes = [&](step_set steps) {
      Problem one = query.problem;
      one.steps = one.steps & steps;
      bool taken = false;
      gk::workspace_size(gk::cpu{}, [&](const gk::cpu& dry) {
        taken = run(dry, gk::detail::engine_trial<Problem>{one, *self.engine});
      });
      return taken;
    };
    return {takes({.prologue = true}), takes({.epilogue = true}), takes({.moments = true}),
            takes({.slope = true})};
  }
};

const std::vector<engine_choice> all_engines{
    {engine_kind::direct},
    {engine_kind::width_lanes},
    {engine_kind::input_channel_lanes},
    {.kind = engine_kind::unfolded, .unfolded{true, false, true}},
    {.kind = engine_kind::unfolded, .unfolded{false, true, true}},
    {engine_kind::winograd, {1, 4, 4}},
    {engine_kind::winograd, {1, 2, 3}, true},
    {engine_kind::depthwise_channels},
    {engine_kind::depthwise_width}};

bool is_depthwise(const engine_choice& engine) {
  return engine.kind == engine_kind::depthwise_channels ||
         engine.kind == engine_kind::depthwise_width;
}

/// A layer with three taps along each axis, of a kind that `engine` admits.
fused_layer layer_for(const engine_choice& engine, const gk::shape& x_sizes, gk::conv_params params,
                      bool transposed, generator& random) {
  if (is_depthwise(engine)) params.groups = x_sizes[1];
  const index_t in = x_sizes[1] / params.groups;
  const index_t out = is_depthwise(engine) ? 1 : pick(random, 3, 36 / params.groups);
  gk::shape w = transposed ? gk::shape{x_sizes[1], out} : gk::shape{params.groups * out, in};
  for (int axis = 2; axis < x_sizes.rank(); ++axis) w.push_back(3);
  return {x_sizes, w, params, transposed, random};
}

fused_layer with_every_step(fused_layer layer, arrangement how) {
  layer.before = layer.after = sharing::instance;
  layer.first = layer.last = gk::silu;
  layer.keeps_preactivation = true;
  layer.has_residual = true;
  layer.how = how;
  return layer;
}

constexpr step_set every_step{true, true, true, true};

}  // namespace

TEST_CASE("every engine takes every step") {
  generator random(3);
  for (const engine_choice& engine : all_engines) {
    step_log logs[3];
    for (int trial = 0; trial < 30; ++trial) {
      const bool narrow = trial % 3 == 2;
      gk::shape x{pick(random, 1, 2), 2 * pick(random, 8, 17)};
      if (trial % 5 == 0) x.push_back(3);
      for (const index_t most : {7, 12}) x.push_back(pick(random, 5, most));
      gk::conv_params params{.padding = 1, .groups = pick(random, 1, 2)};
      if (trial % 5 == 1) params.stride = 2;
      if (trial % 5 == 2) params.dilation = 2;
      fused_layer layer = layer_for(engine, x, params, trial % 4 == 0, random);
      pick_fusion(layer, random, narrow);
      CAPTURE(engine.kind, engine.tile, trial, to_string(x), to_string(layer.w.sizes()));
      const fusing on{engine, &logs[trial % 3]};
      if (trial % 3 == 0) check_close(layer.run<double>(on), layer.exact(), 1e-12);
      if (trial % 3 == 1) check_close(layer.run<float>(on), layer.exact(), 2e-5);
      if (narrow) check_close(layer.run<gk::float16>(on), layer.exact(), 1e-2);
    }
    for (const step_log& log : logs) {
      CAPTURE(engine.kind, &log - logs);
      CHECK(log.in_data_pass == step_set{true, true, true, true});
      CHECK(log.in_weight_gradient.prologue == (engine.kind != engine_kind::input_channel_lanes));
    }
  }
}

TEST_CASE("fused steps have the same bits on any number of threads") {
  generator random(4);
  for (const engine_choice& engine : all_engines) {
    for (const arrangement how : {arrangement::channels_first, arrangement::channels_last}) {
      const fused_layer layer =
          with_every_step(layer_for(engine, {2, 17, 14, 70}, {.padding = 1}, false, random), how);
      step_log log;
      const fused_results one = layer.run<float>(fusing{engine, &log, 1});
      CAPTURE(engine.kind, how);
      CHECK(log.in_data_pass == every_step);
      check_close(one, layer.run<float>(fusing{.log = &log, .declines = true}), 2e-5);
      for (const int threads : {2, 5}) {
        const fused_results many = layer.run<float>(fusing{engine, &log, threads});
        CHECK((same_bits(one.y, many.y) && same_bits(one.moments, many.moments)));
        CHECK((same_bits(one.dx, many.dx) && same_bits(one.dscale, many.dscale)));
        CHECK(same_bits(one.dw, many.dw));
      }
    }
  }
}

TEST_CASE("the CPU takes every step of a large layer, and needs no tensor in scratch memory") {
  const gk::view<float> x(nullptr, {1, 32, 96, 96, 96}, gk::channels_last);
  const gk::view<float> w(nullptr, {32, 32, 3, 3, 3});
  const gk::view<double> moments(nullptr, {1, 32, 2});
  const gk::conv_prologue<float> before{.moments = moments, .activation = gk::leaky_relu()};
  step_log log;
  const std::size_t bytes =
      gk::workspace_size(fusing{.log = &log, .threads = 1}, [&](const fusing& dry) {
        gk::fused_conv(dry, x, w, {}, x, {before, {x, gk::silu, moments}}, {.padding = 1});
        gk::fused_conv_backward(dry, x, x, w, {}, {before}, {.x = x, .w = w}, {.padding = 1});
      });
  CHECK(log.in_data_pass == every_step);
  CHECK(log.in_weight_gradient.prologue);
  CHECK(bytes < std::size_t{16} << 20);
}

TEST_CASE("the totals of many samples are joined in several waves") {
  generator random(8);
  const placed<float> x(random_normal({2500, 1, 3}, random));
  const placed<float> w(random_normal({256, 1, 1}, random));
  const gk::tensor<float> y({2500, 256, 3}, gk::channels_last);
  const values found({1, 256, 2});
  const values separate({1, 256, 2});
  step_log log;
  gk::fused_conv(fusing{engine_choice{}, &log, 2}, x, w, {}, y, {.epilogue{.moments = found}});
  gk::measure_moments(gk::cpu{}, y, separate);
  CHECK(log.in_data_pass.moments);
  CHECK(relative_error(found, separate) < 1e-6);
}

TEST_CASE("an epilogue rounds to 16 bits once") {
  generator random(5);
  for (const engine_choice& engine : all_engines) {
    for (const bool in_place : {false, true}) {
      fused_layer layer = layer_for(engine, {1, 18, 9, 14}, {.padding = 1}, false, random);
      layer.last = gk::leaky_relu(0.3);
      layer.has_residual = true;
      layer.in_place = in_place;
      // Results of exactly zero send Winograd to its fallback.
      const auto hole = layer.x.slice(2, 2, 7).slice(3, 3, 9);
      gk::copy(filled(hole.sizes(), 0), hole);
      step_log log;
      const values y = layer.run<gk::float16>(fusing{engine, &log}).y;
      CAPTURE(engine.kind, in_place);
      CHECK(accumulator_error<gk::float16>(y, layer.exact().y) < 1e-6);
    }
  }
}

TEST_CASE("fused moments survive a large mean, and keep a constant and a NaN to their channel") {
  generator random(6);
  for (const engine_choice& engine : all_engines) {
    for (const arrangement how : {arrangement::channels_first, arrangement::channels_last}) {
      fused_layer layer = layer_for(engine, {1, 16, 40, 50}, {.padding = 1}, false, random);
      layer.after = sharing::instance;
      layer.how = how;
      layer.bias(0) = 1e4;
      gk::copy(filled(layer.w.slice(0, 1, 2).sizes(), 0), layer.w.slice(0, 1, 2));
      layer.bias(2) = nan;
      step_log log;
      const fused_results found = layer.run<float>(fusing{engine, &log});
      const values exact(found.moments.sizes());
      gk::measure_moments(gk::reference{}, found.y, exact);
      CAPTURE(engine.kind, how);
      CHECK(log.in_data_pass.moments);
      CHECK(std::abs(found.moments(0, 0, 0) - exact(0, 0, 0)) < 1e-5);
      CHECK(std::abs(found.moments(0, 0, 1) / exact(0, 0, 1) - 1) < 1e-5);
      CHECK((found.moments(0, 1, 0) == layer.bias(1) && found.moments(0, 1, 1) == 0));
      CHECK(std::isnan(found.moments(0, 2, 1)));
    }
  }
}

TEST_CASE("a huge or infinite cell of a prologue's result reaches only its own windows") {
  generator random(7);
  for (const engine_choice& engine : all_engines) {
    for (const double spike : {0x1p40, inf}) {
      fused_layer layer = layer_for(engine, {2, 20, 12, 13}, {.padding = 1}, false, random);
      layer.first = gk::leaky_relu(0.25);
      layer.x(1, 17, 0, 12) = -spike;
      layer.x(1, 18, 5, 6) = spike;
      step_log log;
      const fused_results found = layer.run<float>(fusing{engine, &log});
      const fused_results exact = layer.exact();
      CAPTURE(engine.kind, spike);
      CHECK(log.in_data_pass.prologue);
      for (const auto result : {&fused_results::y, &fused_results::dw}) {
        index_t wrong = 0;
        for (index_t i = 0; i < (exact.*result).size(); ++i) {
          const double value = (found.*result).data()[i];
          const double right = (exact.*result).data()[i];
          const bool close = std::isfinite(right)
                                 ? std::abs(value - right) <= 1e-3 * (1 + std::abs(right))
                                 : !std::isfinite(value);
          wrong += close ? 0 : 1;
        }
        CHECK(wrong == 0);
      }
    }
  }
}

}  // namespace test
