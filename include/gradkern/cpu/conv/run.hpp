// The CPU's entry points for convolution.
#pragma once

#include <limits>

#include "gradkern/cpu/conv/bias.hpp"
#include "gradkern/cpu/conv/choose.hpp"
#include "gradkern/cpu/conv/driver.hpp"

namespace gradkern::detail {

/// Calls `use(engine)`, with tasks cut for the threads of `on`, unless there is nothing to write.
template <class Arch, class T, class Use>
void with_engine(const cpu& on, const gather_problem<T>& p, const engine_choice& choice,
                 const Use& use) {
  const team most(p.operation, on, max_extent);
  if (p.target.size() > 0) with_engine<Arch>(p, choice, most.size(), use);
}

template <class Arch, class T>
void run_with(const cpu& on, const gather_problem<T>& p, const engine_choice& choice,
              const gather_steps<accumulator_t<T>>& steps = {}) {
  with_engine<Arch>(on, p, choice, [&](const gather_engine<accumulator_t<T>>& engine) {
    drive(p.operation, on, engine, steps);
  });
}

template <class Arch, class T>
void run_with(const cpu& on, const weight_problem<T>& p, const engine_choice& choice) {
  with_engine<Arch>(p, choice, [&](const weight_engine<accumulator_t<T>>& engine) {
    drive<Arch>(p.operation, on, engine);
  });
}

template <class T>
void run(const cpu& on, const gather_problem<T>& p) {
  run_with<native_arch>(on, p, choose<native_arch>(p));
}

template <class T>
void run(const cpu& on, const weight_problem<T>& p) {
  if (p.dw.size() > 0) run_with<native_arch>(on, p, choose<native_arch>(p));
}

template <class T>
void run(const cpu& on, const bias_problem<T>& p) {
  drive<native_arch>(p.operation, on, bias_sum<T, native_arch>(p));
}

}  // namespace gradkern::detail
