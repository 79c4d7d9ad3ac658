// Runs a batch of means: many of them a worker each, and a few of them on all workers. Both ways
// add the same chunks in the same order, and so give the same bits.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>

#include "gradkern/core/spd/newton.hpp"

namespace gradkern::detail::spd {

inline mean_result worse_of(const mean_result& a, const mean_result& b) {
  return {std::max(a.iterations, b.iterations),
          std::isnan(b.residual) ? b.residual : max(a.residual, b.residual),
          a.converged && b.converged};
}

/// The memory and the workers for a solver of each mean.
template <class Host>
class mean_solvers {
 public:
  mean_solvers(const Host& host, arena& memory, const mean_problem& problem)
      : p_(problem),
        one_each_(p_.batch.count() >= index_t{4} * host.workers()),
        crew_(host, memory, p_.n + 1, host.workers()),
        leaders_(host, memory, p_.n + 1, one_each_ ? host.workers() : 1),
        memory_(memory, p_, one_each_ ? host.workers() : 1) {}

  /// Calls `body(solver, samples, worker)` for each mean.
  template <class Body>
  void for_each(const Body& body) const {
    p_.check_weights();
    const auto lead = [&](typename Host::single_engine& e, index_t problem, int worker) {
      sample_set<Host> samples(crew_, one_each_, worker, p_, memory_, problem);
      mean_solver<Host> solver(e, samples, p_, problem);
      body(solver, samples, worker);
    };
    if (one_each_) return leaders_.for_each({0, p_.batch.count()}, lead);
    for (index_t problem = 0; problem < p_.batch.count(); ++problem) {
      auto e = leaders_.engine_of(0);
      lead(e, problem, 0);
    }
  }

 private:
  const mean_problem& p_;
  bool one_each_;
  crew<Host> crew_;
  crew<Host, typename Host::single_engine> leaders_;
  mean_memory<real_of<typename Host::engine>> memory_;
};

template <class Host>
class mean_job {
 public:
  mean_job(const Host& host, arena& memory, const mean_problem& problem, mean_result& worst)
      : p_(problem),
        worst_(worst),
        workers_(host.workers()),
        solvers_(host, memory, p_),
        log_(memory, workers_, p_.params.status),
        results_(memory.take<mean_result>(workers_)) {}

  void run() const {
    log_.clear();
    std::uninitialized_fill_n(results_, workers_, mean_result{});
    solvers_.for_each([&](mean_solver<Host>& solver, const sample_set<Host>& samples, int worker) {
      results_[worker] = worse_of(results_[worker], solver.solve());
      samples.report(log_);
    });
    for (int worker = 0; worker < workers_; ++worker) worst_ = worse_of(worst_, results_[worker]);
    log_.throw_first(p_.operation, p_.samples);
  }

 private:
  const mean_problem& p_;
  mean_result& worst_;
  int workers_;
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
