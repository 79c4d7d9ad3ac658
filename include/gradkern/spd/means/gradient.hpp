// Runs the gradient of a batch of means on the host, in two steps. First the solver finds one
// adjoint Z for each mean, already divided by its total weight. Then the metric's `mean_gradient`
// runs over the samples like any other formula, with Z as a shared input.
#pragma once

#include "gradkern/spd/batching/batch.hpp"
#include "gradkern/spd/means/mean.hpp"

namespace gradkern::detail::spd {

template <class Host>
class mean_gradient_job {
  using E = typename Host::evaluator;

 public:
  mean_gradient_job(const Host& host, arena& memory, const mean_gradient_problem& problem)
      : p_(problem.with_adjoints(
            memory.take<double>(problem.batch.count(), problem.n * problem.n))),
        solvers_(host, memory, p_),
        terms_(host, memory, p_.terms, &mean_gradient::apply<E>),
        log_(memory, 1, p_.params.status) {}

  /// The second step meets the same bad matrices as the first, and reports them.
  void run() const {
    solvers_.solve_each([](const mean_result&, const sample_set<Host>&, int) {});
    terms_.run();
    report_empty_means();
  }

 private:
  /// The second step cannot report a mean whose weights are all 0, since it masks all its samples.
  void report_empty_means() const {
    log_.clear();
    for (index_t problem = 0; p_.weights.present && problem < p_.batch.count(); ++problem) {
      if (!is_empty_mean(p_, problem)) continue;
      for (index_t i = 0; i < p_.count; ++i) {
        log_.note(0, {spd_status::empty_mean, nullptr, problem * p_.count + i});
      }
    }
    log_.throw_first(p_.operation, p_.samples);
  }

  mean_gradient_problem p_;
  mean_solvers<Host> solvers_;
  batch_job<Host> terms_;
  failure_log log_;
};

template <class Host>
void run_means(const Host& host, const mean_gradient_problem& problem) {
  launch<mean_gradient_job<Host>>(host, problem);
}

}  // namespace gradkern::detail::spd
