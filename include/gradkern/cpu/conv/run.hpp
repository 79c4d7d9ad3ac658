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

template <class Arch, class T>
void run_with(const cpu& on, const conv_data_problem<T>& p, const engine_choice& choice,
              const gather_steps<accumulator_t<T>>& steps = {}) {
  with_engine<Arch>(on, p, choice, [&](const gather_engine<accumulator_t<T>>& engine) {
    drive(p.operation, on, engine, steps);
  });
}

template <class Arch, class T>
void run_with(const cpu& on, const conv_weight_problem<T>& p, const engine_choice& choice) {
  const auto use = [&](const weight_engine<accumulator_t<T>>& engine) {
    drive<Arch>(p.operation, on, engine);
  };
  switch (choice.kind) {
    case engine_kind::width_lanes:
      return use(planar_weight<T, Arch>(p));
    case engine_kind::winograd: {
      // A workspace query may not read the data, and must make room for either way.
      const bool query = is_dry_run(on.workspace);
      const term_sample terms = query ? term_sample{} : sample_terms(p);
      if (query || terms.suits_winograd) {
        use(winograd_weight<T, Arch>(p, choice.tile, terms.typical_input,
                                     thread_count(p.operation, on)));
      }
      if (terms.suits_winograd) return;
      return run_with<Arch>(
          on, p, choose<accumulator_t<T>, Arch>(pass_outline::of(p), conv_algorithm::direct));
    }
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
  run_with<native_arch>(on, p,
                        choose<accumulator_t<T>, native_arch>(pass_outline::of(p), p.algorithm));
}

template <class T>
void run(const cpu& on, const conv_bias_problem<T>& p) {
  drive<native_arch>(p.operation, on, bias_sum<T, native_arch>(p));
}

}  // namespace gradkern::detail
