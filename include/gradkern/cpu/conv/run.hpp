// The CPU's entry points for convolution.
#pragma once

#include "gradkern/cpu/conv/bias.hpp"
#include "gradkern/cpu/conv/choose.hpp"
#include "gradkern/cpu/conv/depthwise/channels.hpp"
#include "gradkern/cpu/conv/depthwise/width.hpp"
#include "gradkern/cpu/conv/direct/data.hpp"
#include "gradkern/cpu/conv/direct/weight.hpp"
#include "gradkern/cpu/conv/driver.hpp"
#include "gradkern/cpu/conv/input_channel_lanes/data.hpp"
#include "gradkern/cpu/conv/width_lanes/data.hpp"
#include "gradkern/cpu/conv/width_lanes/weight.hpp"
#include "gradkern/cpu/conv/winograd/data.hpp"
#include "gradkern/cpu/conv/winograd/term_sample.hpp"
#include "gradkern/cpu/conv/winograd/weight.hpp"

namespace gradkern::detail {

/// Calls `use(engine)`, with tasks cut for the threads of `on`, unless there is nothing to write.
template <class Arch, class T, class Use>
void with_engine(const cpu& on, const conv_data_problem<T>& p, const engine_choice& choice,
                 const Use& use) {
  const int threads = thread_count(p.operation, on);
  if (p.target.size() == 0) return;
  switch (choice.kind) {
    case engine_kind::direct:
      return use(direct_gather<T, Arch>(p, threads));
    case engine_kind::width_lanes:
      return use(planar_gather<T, Arch>(p, threads));
    case engine_kind::input_channel_lanes:
      return use(dot_gather<T, Arch>(p, threads));
    case engine_kind::winograd:
      return use(winograd_gather<T, Arch>(p, choice.tile, choice.late_weights, threads));
    case engine_kind::depthwise_channels:
      return use(depthwise_channels_gather<T, Arch>(p, threads));
    case engine_kind::depthwise_width:
      return use(depthwise_width_gather<T, Arch>(p, threads));
  }
}

/// `packed` is a plan's weights, or null to pack those of `p`.
template <class Arch, class T>
void run_with(const cpu& on, const conv_data_problem<T>& p, const engine_choice& choice,
              const accumulator_t<T>* packed = nullptr) {
  with_engine<Arch>(on, p, choice, [&](const gather_engine<accumulator_t<T>>& engine) {
    drive(p.operation, on, engine, packed);
  });
}

/// What a Winograd weight gradient learns from its terms. A workspace query may not read them.
template <class T>
term_sample terms_of(const cpu& on, const conv_weight_problem<T>& p, const engine_choice& choice) {
  const bool looks = choice.kind == engine_kind::winograd && !is_dry_run(on.workspace);
  return looks ? sample_terms(p) : term_sample{};
}

template <class Arch, class T>
void run_with(const cpu& on, const conv_weight_problem<T>& p, const engine_choice& choice,
              const term_sample& terms = {}) {
  const auto use = [&](const weight_engine<accumulator_t<T>>& engine) {
    drive<Arch>(p.operation, on, engine);
  };
  switch (choice.kind) {
    case engine_kind::width_lanes:
      return use(planar_weight<T, Arch>(p));
    case engine_kind::winograd:
      return use(winograd_weight<T, Arch>(p, choice.tile, terms.typical_input,
                                          thread_count(p.operation, on)));
    case engine_kind::depthwise_channels:
      return use(depthwise_channels_weight<T, Arch>(p));
    case engine_kind::depthwise_width:
      return use(depthwise_width_weight<T, Arch>(p));
    default:
      return use(direct_weight<T, Arch>(p));
  }
}

template <class T>
void run(const cpu& on, const conv_data_problem<T>& p) {
  run_with<native_arch>(on, p,
                        choose<accumulator_t<T>, native_arch>(pass_outline::of(p), p.algorithm));
}

template <class T>
void run(const cpu& on, const conv_weight_problem<T>& p) {
  if (p.dw.size() == 0) return;
  const auto best_for = [&](conv_algorithm algorithm) {
    return choose<accumulator_t<T>, native_arch>(pass_outline::of(p), algorithm);
  };
  const engine_choice choice = best_for(p.algorithm);
  if (choice.kind != engine_kind::winograd) return run_with<native_arch>(on, p, choice);
  // The data may call for the direct sum after all, so a workspace must have room for either.
  const term_sample terms = terms_of(on, p, choice);
  if (terms.suits_winograd || is_dry_run(on.workspace)) run_with<native_arch>(on, p, choice, terms);
  if (!terms.suits_winograd) run_with<native_arch>(on, p, best_for(conv_algorithm::direct));
}

template <class T>
void run(const cpu& on, const conv_bias_problem<T>& p) {
  drive<native_arch>(p.operation, on, bias_sum<T, native_arch>(p));
}

template <class T>
bool run(const cpu& on, const engine_trial<conv_data_problem<T>>& trial) {
  const auto& [p, engine] = trial;
  if (!admits<native_arch>(p, engine)) return false;
  run_with<native_arch>(on, p, engine);
  return true;
}

template <class T>
bool run(const cpu& on, const engine_trial<conv_weight_problem<T>>& trial) {
  const auto& [p, engine] = trial;
  if (!admits<native_arch>(p, engine)) return false;
  if (p.dw.size() > 0) run_with<native_arch>(on, p, engine, terms_of(on, p, engine));
  return true;
}

}  // namespace gradkern::detail
