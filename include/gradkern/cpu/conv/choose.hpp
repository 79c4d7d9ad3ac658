// Picks the engine for a pass.
#pragma once

#include <array>
#include <limits>

#include "gradkern/cpu/conv/cost.hpp"
#include "gradkern/ops/conv/trial.hpp"

namespace gradkern::detail {

/// Whether an engine can run a pass at all.
inline bool admits(const pass_outline& pass, const engine_choice& choice, index_t lanes) {
  constexpr index_t few_channels = 64;
  if (choice.kind == engine_kind::direct) return true;
  if (pass.empty()) return false;
  switch (choice.kind) {
    case engine_kind::width_lanes:
      return pass.size.out <= few_channels;
    case engine_kind::input_channel_lanes:
      return pass.size.out <= few_channels && !pass.weight_gradient;
    case engine_kind::winograd:
      return is_tiled(cut_axes(pass.win, pass.way, pass.target, choice.tile));
    default:
      return pass.size.in == 1 && pass.size.out == 1 &&
             (choice.kind == engine_kind::depthwise_width || pass.size.groups >= lanes);
  }
}

template <class Arch, template <class> class Problem, class T>
bool admits(const Problem<T>& p, const engine_choice& choice) {
  return admits(pass_outline::of(p), choice, simd<T, Arch>::lanes);
}

/// Calls `visit(tile, axes)` for each tile that saves multiplies on every axis that it spans.
template <class Visit>
void for_each_useful_tile(const pass_outline& pass, const Visit& visit) {
  winograd_axis options[3][most_tile];
  spatial<index_t> counts{};
  for (std::size_t i = 0; i < 3; ++i) {
    for (index_t tile = 1; tile <= most_tile; ++tile) {
      const winograd_axis axis(pass.win.axes[i], pass.way, pass.target[i], tile);
      const bool saves = tile == 1 || axis.points() < tile * pass.win.axes[i].kernel;
      if (axis.valid() && saves) options[i][counts[i]++] = axis;
    }
  }
  for_each_index(counts, [&](index_t d, index_t h, index_t w) {
    const winograd_axes axes{options[0][d], options[1][h], options[2][w]};
    if (is_tiled(axes))
      visit(per_axis_of(axes, [](const auto& a) { return a.parts()[0].tile; }), axes);
  });
}

template <class S, class Arch>
engine_choice choose(const pass_outline& pass, conv_algorithm algorithm) {
  constexpr index_t lanes = simd<S, Arch>::lanes;
  if (pass.empty()) return {};
  const cost_model<S, Arch> model(pass);
  // The depthwise gathers add all taps in one accumulator.
  const bool short_sums = pass.weight_gradient || pass.win.taps() <= longest_sum;
  if (short_sums && admits(pass, {engine_kind::depthwise_width}, lanes)) {
    const bool by_channels = admits(pass, {engine_kind::depthwise_channels}, lanes) &&
                             model.depthwise_channels().cycles() < model.depthwise_width().cycles();
    return {by_channels ? engine_kind::depthwise_channels : engine_kind::depthwise_width};
  }

  engine_choice best;
  double least = model.direct().cycles();
  const auto consider = [&](const engine_choice& choice, const work& needs) {
    if (needs.cycles() >= least) return;
    best = choice;
    least = needs.cycles();
  };
  if (admits(pass, {engine_kind::width_lanes}, lanes))
    consider({engine_kind::width_lanes}, model.planar());
  if (admits(pass, {engine_kind::input_channel_lanes}, lanes))
    consider({engine_kind::input_channel_lanes}, model.dot());

  // On a tiny pass, the search for a tile would take longer than the tile could save.
  constexpr double worth_a_search = 1e5;
  if (algorithm == conv_algorithm::winograd) least = std::numeric_limits<double>::infinity();
  if (algorithm == conv_algorithm::direct || least < worth_a_search) return best;
  // The model does not see the data. On a network's own, the guard would eat a narrow lead.
  least *= 0.8;
  for_each_useful_tile(pass, [&](const spatial<index_t>& tile, const winograd_axes& axes) {
    consider({engine_kind::winograd, tile}, model.winograd(axes, false));
    if (!pass.weight_gradient)
      consider({engine_kind::winograd, tile, true}, model.winograd(axes, true));
  });
  return best;
}

}  // namespace gradkern::detail
