// Picks the engine for a pass, from the engines' own estimates.
#pragma once

#include "gradkern/cpu/conv/list.hpp"

namespace gradkern::detail {

/// Whether the engine that `choice` names can run a pass at all.
template <class S, class Arch>
bool admits(const pass_outline& pass, const engine_choice& choice) {
  bool admitted = false;
  for_each_engine<S, Arch>([&]<class Engine>(Engine /*engine*/) {
    if (Engine::kind == choice.kind) admitted = Engine::admits(pass, choice);
  });
  return admitted;
}

/// The least estimate among the engines of one class, under the terms that `best` starts with.
template <class S, class Arch>
cheapest_choice<Arch> cheapest(engine_class among, const pass_counts<S, Arch>& counts,
                               cheapest_choice<Arch> best) {
  constexpr double enough = arch_traits<Arch>::tuning.margins.worth_an_estimate;
  for_each_engine<S, Arch>([&]<class Engine>(Engine /*engine*/) {
    if (Engine::competes_in == among && best.cycles >= enough) Engine::propose(counts, best);
  });
  return best;
}

/// A depthwise layer takes the cheapest depthwise engine, and with many taps the dense ones compete
/// too. Any other takes the cheapest dense one, unless Winograd is asked for or has a clear lead.
/// The plan of a light pass saves memory, unless Winograd is asked for.
template <class S, class Arch>
engine_choice choose(const pass_outline& pass, conv_algorithm algorithm,
                     const choice_observer* observer = nullptr) {
  constexpr choice_margins margins = arch_traits<Arch>::tuning.margins;
  if (pass.empty()) return {engine_kind::direct};
  const pass_counts<S, Arch> counts(pass);
  const bool forced = algorithm == conv_algorithm::winograd;
  const bool is_plan = !pass.packs_weights && !pass.weight_gradient;
  const bool is_heavy = counts.tap_visits * counts.in * counts.out >= margins.worth_more_memory;
  const cheapest_choice<Arch> terms{.common = counts.common_work(),
                                    .weight_gradient = pass.weight_gradient,
                                    .saves_memory = is_plan && !is_heavy && !forced,
                                    .observer = observer};

  const auto depthwise = cheapest(engine_class::depthwise, counts, terms);
  constexpr index_t many_taps = 256;
  if (depthwise.found() && pass.win.taps() < many_taps) return depthwise.choice;

  const auto dense = cheapest(engine_class::dense, counts, terms);
  if (depthwise.found()) return depthwise.cycles <= dense.cycles ? depthwise.choice : dense.choice;
  if (algorithm == conv_algorithm::direct) return dense.choice;
  if (!forced && dense.cycles < margins.worth_a_search) return dense.choice;

  const auto winograd = cheapest(engine_class::winograd, counts, terms);
  const bool wins =
      forced ? winograd.found() : winograd.cycles < dense.cycles * margins.winograd_lead;
  return wins ? winograd.choice : dense.choice;
}

}  // namespace gradkern::detail
