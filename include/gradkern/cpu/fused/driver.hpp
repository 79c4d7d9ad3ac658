// Runs an engine's pass with the steps of a fused call.
//
//     for each task of the engine
//       compute its targets, packing the source through the prologue
//       while they are still in cache, apply the epilogue or the slope, and add to its totals
//     join the tasks' totals in order
//
// Totals follow the tasks that the engine cuts for one thread, so their bits do not depend on the
// threads. A layer too small to share those out runs its finer tasks first, and is in cache anyway.
#pragma once

#include "gradkern/cpu/conv/run.hpp"
#include "gradkern/cpu/fused/epilogue.hpp"
#include "gradkern/cpu/fused/prologue.hpp"
#include "gradkern/ops/fused/problem.hpp"
#include "gradkern/ops/fused/steps.hpp"

namespace gradkern::detail::fused {

template <class T, class Arch>
class fused_driver {
  using S = accumulator_t<T>;

 public:
  fused_driver(const cpu& on, const fused_data_problem<T>& p)
      : on_(on),
        p_(with_target_as_sum(p)),
        source_terms_(p.steps.prologue ? p.prologue.norm : norms::norm_inputs<T>{},
                      p.conv.source.sizes, layout_),
        target_terms_(p.steps.slope ? p.prologue.norm : norms::norm_inputs<T>{},
                      p.conv.target.sizes, layout_),
        before_(p.prologue.activation, source_terms_),
        after_(p_, target_terms_) {}

  /// `packed` is a plan's weights, or null.
  void run(const engine_choice& choice, const S* packed) {
    const step_set& steps = p_.steps;
    pass_setup<T> setup{choice, thread_count(p_.conv.operation, on_)};
    if (steps.prologue) setup.prologue = &before_;
    if (steps.epilogue && after_.precedes_rounding) setup.epilogue = &after_;
    setup.revisits_targets = steps.epilogue || steps.moments || steps.slope;
    with_pass<Arch>(p_.conv, setup, data_pass_user<T>([&](const data_pass<S>& shared) {
                      if (!has_totals(p_)) return run_tasks(shared, packed);
                      pass_setup<T> alone = setup;
                      alone.threads = 1;
                      with_pass<Arch>(p_.conv, alone,
                                      data_pass_user<T>([&](const data_pass<S>& fixed) {
                                        run_with_totals(shared.tasks > fixed.tasks ? shared : fixed,
                                                        fixed, packed);
                                      }));
                    }));
  }

 private:
  /// An engine that leaves its sums in the target would overwrite a residual that lies there. So it
  /// adds that itself.
  static fused_data_problem<T> with_target_as_sum(fused_data_problem<T> p) {
    if (p.steps.epilogue && !target_steps<T, Arch>::precedes_rounding && p.epilogue.has_residual &&
        p.epilogue.residual.data == p.conv.target.data) {
      p.conv.accumulate = true;
      p.epilogue.has_residual = false;
    }
    return p;
  }

  void start(const data_driver<S>& driver, scratch memory) {
    source_terms_.fill(memory);
    target_terms_.fill(memory);
    driver.pack(memory);
  }

  void run_tasks(const data_pass<S>& pass, const S* packed) {
    const data_driver<S> driver(p_.conv.operation, on_, pass, packed, layout_);
    with_scratch(p_.conv.operation, on_, layout_, [&](scratch memory) {
      start(driver, memory);
      driver.workers().for_each(pass.tasks, [&](index_t task, int worker) {
        driver.run(task, worker, memory);
        pass.for_each_region(task, [&](const region& r) { after_.complete(r, {}); });
      });
    });
  }

  /// Runs `pass`, and completes its targets by the tasks of `fixed`.
  void run_with_totals(const data_pass<S>& pass, const data_pass<S>& fixed, const S* packed) {
    const data_driver<S> driver(p_.conv.operation, on_, pass, packed, layout_);
    const pass_totals<T, Arch> totals(p_, fixed, driver.workers().size(), layout_);
    with_scratch(p_.conv.operation, on_, layout_, [&](scratch memory) {
      start(driver, memory);
      if (&pass != &fixed) driver.run_all(memory);
      totals.clear(memory);
      for (index_t first = 0; first < fixed.tasks; first += totals.wave()) {
        const index_t tasks = std::min(totals.wave(), fixed.tasks - first);
        driver.workers().for_each(tasks, [&](index_t i, int worker) {
          if (&pass == &fixed) driver.run(first + i, worker, memory);
          const task_totals own = totals.fresh(i, memory);
          fixed.for_each_region(first + i, [&](const region& r) {
            own.open(r);
            after_.complete(r, own);
            own.close(r);
          });
        });
        totals.join(tasks, memory);
      }
      totals.write(memory);
    });
  }

  const cpu& on_;
  fused_data_problem<T> p_;
  scratch_layout layout_;
  term_table<T, Arch> source_terms_, target_terms_;
  source_step<T, Arch> before_;
  target_steps<T, Arch> after_;
};

/// Calls `use(back end, prologue)` to run a weight gradient, after a dry run.
template <class Arch, class T>
void with_prologue(const cpu& on, const fused_weight_problem<T>& p,
                   std::type_identity_t<callback<void(const cpu&, const prologue_hook<T>*)>> use) {
  scratch_layout layout;
  term_table<T, Arch> terms(p.prologue.norm, (p.conv.transposed ? p.conv.dy : p.conv.x).sizes,
                            layout);
  const source_step<T, Arch> prologue(p.prologue.activation, terms);
  run_steps(p.conv.operation, on, layout, [&](const cpu& inner, const scratch* memory) {
    if (memory != nullptr) terms.fill(*memory);
    use(inner, &prologue);
  });
}

}  // namespace gradkern::detail::fused
