// The CPU's entry points for convolution.
#pragma once

#include "gradkern/cpu/conv/bias.hpp"
#include "gradkern/cpu/conv/choose.hpp"
#include "gradkern/cpu/conv/driver.hpp"
#include "gradkern/cpu/conv/winograd/term_sample.hpp"

namespace gradkern::detail {

template <class T>
using data_pass_user = callback<void(const data_pass<accumulator_t<T>>&)>;

/// Calls `use(pass)` with the chosen engine's pass for `p`. That engine must admit the problem.
template <class Arch, template <class> class Problem, class T, class Use>
[[gnu::noinline]] void with_pass(const Problem<T>& p, const pass_setup<T>& setup, const Use& use) {
  for_each_engine<accumulator_t<T>, Arch>([&]<class Engine>(Engine /*engine*/) {
    if constexpr (requires { Engine::make(p, setup); }) {
      if (Engine::kind == setup.choice.kind) use(Engine::make(p, setup));
    }
  });
}

/// The same for a data pass on the threads of `on`, unless there is nothing to write.
template <class Arch, class T>
void with_data_pass(const cpu& on, const conv_data_problem<T>& p, const engine_choice& choice,
                    data_pass_user<T> use) {
  const pass_setup<T> setup{choice, thread_count(p.operation, on)};
  if (p.target.size() > 0) with_pass<Arch>(p, setup, use);
}

/// Runs a data pass on the chosen engine. `packed` is a plan's weights, or null to pack those of
/// `p`.
template <class Arch, class T>
void run_with(const cpu& on, const conv_data_problem<T>& p, const engine_choice& choice,
              const accumulator_t<T>* packed = nullptr) {
  with_data_pass<Arch>(on, p, choice, [&](const data_pass<accumulator_t<T>>& pass) {
    drive(p.operation, on, pass, packed);
  });
}

/// Samples the terms if the choice is Winograd. A workspace query may not read the tensors, and so
/// gets an empty sample.
template <class T>
term_sample terms_of(const cpu& on, const conv_weight_problem<T>& p, const engine_choice& choice,
                     const prologue_hook<T>* prologue) {
  const bool looks = choice.kind == engine_kind::winograd && !is_dry_run(on.workspace);
  return looks ? sample_terms<T>(p, {p, prologue}) : term_sample{};
}

template <class Arch, class T>
void run_with(const cpu& on, const conv_weight_problem<T>& p, const engine_choice& choice,
              const prologue_hook<T>* prologue, const term_sample& terms) {
  with_pass<Arch>(
      p, pass_setup<T>{choice, thread_count(p.operation, on), terms.typical_input, prologue},
      [&](const weight_pass<accumulator_t<T>>& pass) { drive<Arch>(p.operation, on, pass); });
}

template <class T>
void run(const cpu& on, const conv_data_problem<T>& p) {
  run_with<native_arch>(on, p,
                        choose<accumulator_t<T>, native_arch>(pass_outline::of(p), p.algorithm));
}

template <class T>
void run(const cpu& on, const conv_weight_problem<T>& p,
         const prologue_hook<T>* prologue = nullptr) {
  if (p.dw.size() == 0) return;
  const auto best_for = [&](conv_algorithm algorithm) {
    return choose<accumulator_t<T>, native_arch>(pass_outline::of(p), algorithm);
  };
  const engine_choice choice = best_for(p.algorithm);
  if (choice.kind != engine_kind::winograd)
    return run_with<native_arch>(on, p, choice, prologue, {});
  // The sample may send the pass to a dense engine after all, so a workspace query runs both.
  const term_sample terms = terms_of(on, p, choice, prologue);
  if (terms.suits_winograd || is_dry_run(on.workspace))
    run_with<native_arch>(on, p, choice, prologue, terms);
  if (!terms.suits_winograd)
    run_with<native_arch>(on, p, best_for(conv_algorithm::direct), prologue, {});
}

template <class T>
void run(const cpu& on, const conv_bias_problem<T>& p) {
  drive<native_arch>(p.operation, on, bias_sum<T, native_arch>(p));
}

template <class T>
bool run(const cpu& on, const engine_trial<conv_data_problem<T>>& trial) {
  const auto& [p, engine] = trial;
  if (!admits<accumulator_t<T>, native_arch>(pass_outline::of(p), engine)) return false;
  run_with<native_arch>(on, p, engine);
  return true;
}

template <class T>
bool run(const cpu& on, const engine_trial<conv_weight_problem<T>>& trial,
         const prologue_hook<T>* prologue = nullptr) {
  const auto& [p, engine] = trial;
  if (!admits<accumulator_t<T>, native_arch>(pass_outline::of(p), engine)) return false;
  if (p.dw.size() > 0)
    run_with<native_arch>(on, p, engine, prologue, terms_of(on, p, engine, prologue));
  return true;
}

}  // namespace gradkern::detail
