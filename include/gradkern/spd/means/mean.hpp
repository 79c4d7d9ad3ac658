// Runs a batch of means on the host.
//
//   for each mean:
//     while its solver wants a sum: add that term up over the samples, and resume the solver
//
// With many means, each worker takes whole means. With few, they go one after another, and all
// workers share each sum. Both ways add the same chunks in the same order, and so give the same
// bits.
#pragma once

#include <algorithm>
#include <memory>

#include "gradkern/spd/means/samples.hpp"
#include "gradkern/spd/means/solver.hpp"

namespace gradkern::detail::spd {

/// The memory and the workers that solve the means of a call. A solver works on single matrices, so
/// its *leader* has an evaluator of one lane, apart from those that sum over the samples.
template <class Host>
class mean_solvers {
  using single = typename Host::single_evaluator;

 public:
  mean_solvers(const Host& host, arena& memory, const mean_problem& problem)
      : p_(problem),
        means_(p_.n == 0 && !p_.params.status && !p_.weights.present ? 0 : p_.batch.count()),
        mean_per_worker_(means_ >= index_t{4} * host.worker_count()),
        workers_(host, memory, means_ > 0 ? p_.n + 1 : 0, host.worker_count()),
        leaders_(host, memory, means_ > 0 ? p_.n + 1 : 0,
                 mean_per_worker_ ? host.worker_count() : 1),
        memory_(memory, p_, mean_per_worker_ ? host.worker_count() : std::min<index_t>(means_, 1)) {
  }

  /// Writes each mean, or its adjoint, and then calls `body(result, samples, worker)`.
  template <class Body>
  void solve_each(const Body& body) const {
    check_weights(p_);
    const auto lead = [&](single& e, index_t problem, int worker) {
      sample_set<Host> samples(workers_, mean_per_worker_, worker, p_, memory_, problem);
      body(solve(e, samples, problem), samples, worker);
    };
    if (mean_per_worker_) return leaders_.for_each({0, means_}, lead);
    for (index_t problem = 0; problem < means_; ++problem) {
      auto e = leaders_.evaluator_of(0);
      lead(e, problem, 0);
    }
  }

 private:
  mean_result solve(single& e, sample_set<Host>& samples, index_t problem) const {
    const mean_task<array> task = task_of(p_);
    mean_state state;
    if (is_empty_mean(p_, problem)) state.fail(spd_status::empty_mean);
    mean_solver<single, array> solver(e, task, state, e.temporary(p_.n, task.columns()).data,
                                      problem, p_.initial.source.position(problem, p_.batch));
    for (solver.begin(); state.wanted != term_kind::none;) {
      const bool healthy = samples.weighted_sum(solver.sum(), state.wanted, solver.given());
      solver.resume(healthy, state.wanted == term_kind::tangent ? samples.max_curvature() : 0);
    }
    if (state.own_failure) samples.blame_all(state.own_failure);
    store(p_.mean, lane_group<double>(problem, p_.batch.count()), solver.answer(samples.divisor()));
    return state.result(task.tolerance);
  }

  const mean_problem& p_;
  index_t means_;  // 0 if there is nothing to write, however long the other axes are
  bool mean_per_worker_;
  workers<Host> workers_;
  workers<Host, single> leaders_;
  mean_memory<real_of<typename Host::evaluator>> memory_;
};

template <class Host>
class mean_job {
 public:
  mean_job(const Host& host, arena& memory, const mean_problem& problem, mean_result& worst)
      : p_(problem),
        worst_(worst),
        worker_count_(host.worker_count()),
        solvers_(host, memory, p_),
        log_(memory, worker_count_, p_.params.status),
        results_(memory.take<mean_result>(worker_count_)) {}

  void run() const {
    log_.clear();
    std::uninitialized_fill_n(results_, worker_count_, mean_result{});
    solvers_.solve_each(
        [&](const mean_result& result, const sample_set<Host>& samples, int worker) {
          results_[worker] = worse_of(results_[worker], result);
          samples.report(log_);
        });
    for (int worker = 0; worker < worker_count_; ++worker)
      worst_ = worse_of(worst_, results_[worker]);
    log_.throw_first(p_.operation, p_.samples);
  }

 private:
  const mean_problem& p_;
  mean_result& worst_;
  int worker_count_;
  mean_solvers<Host> solvers_;
  failure_log log_;
  mean_result* results_;
};

template <class Host>
mean_result run_means(const Host& host, const mean_problem& problem) {
  mean_result worst;
  launch<mean_job<Host>>(host, problem, worst);
  return worst;
}

}  // namespace gradkern::detail::spd
