// Runs a batch of Karcher means: many of them a worker each, and a few of them on all workers.
// Both ways add the same chunks in the same order, and so give the same bits.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>

#include "gradkern/core/spd/crew.hpp"
#include "gradkern/core/spd/newton.hpp"

namespace gradkern::detail::spd {

inline mean_result worse_of(const mean_result& a, const mean_result& b) {
  return {std::max(a.iterations, b.iterations),
          std::isnan(b.residual) ? b.residual : max(a.residual, b.residual),
          a.converged && b.converged};
}

template <class Host>
class mean_job {
 public:
  using E = typename Host::engine;

  mean_job(const Host& host, arena& memory, const mean_problem& problem, mean_result& worst)
      : p_(problem),
        worst_(worst),
        means_(p_.batch.count()),
        workers_(host.workers()),
        one_each_(means_ >= index_t{4} * workers_),
        crew_(host, memory, p_.n + 1),
        log_(memory, workers_, p_.params.status),
        memory_(memory, p_, one_each_ ? workers_ : 1),
        leader_(memory.take<double>(one_each_ ? 0 : E::memory_size(p_.n + 1))),
        results_(memory.take<mean_result>(workers_)) {}

  void run() const {
    p_.check_weights();
    log_.clear();
    std::uninitialized_fill_n(results_, workers_, mean_result{});
    if (one_each_) {
      crew_.for_each({0, means_},
                     [&](E& e, index_t problem, int worker) { solve(e, problem, worker); });
    } else {
      E leader(leader_, p_.n + 1);
      for (index_t problem = 0; problem < means_; ++problem) solve(leader, problem, 0);
    }
    for (int worker = 0; worker < workers_; ++worker) worst_ = worse_of(worst_, results_[worker]);
    log_.throw_first(mean_problem::operation, p_.samples);
  }

 private:
  void solve(E& e, index_t problem, int worker) const {
    const auto spread = [&](index_t count, const auto& body) {
      if (one_each_) {
        for (index_t i = 0; i < count; ++i) body(e, i);
      } else {
        crew_.for_each({0, count}, [&](E& own, index_t i, int /*worker*/) { body(own, i); });
      }
    };
    newton_mean newton(e, spread, p_, memory_, worker);
    results_[worker] = worse_of(results_[worker], newton.solve(problem));
    for (index_t i = 0; i < p_.count; ++i) {
      failure outcome = newton.outcome(i);
      outcome.index = problem * p_.count + i;
      log_.note(worker, outcome);
    }
  }

  const mean_problem& p_;
  mean_result& worst_;
  index_t means_;
  int workers_;
  bool one_each_;
  crew<Host> crew_;
  failure_log log_;
  mean_memory memory_;
  double* leader_;
  mean_result* results_;
};

template <class Host>
mean_result run_means(const Host& host, const mean_problem& problem) {
  mean_result worst;
  launch<mean_job<Host>>(host, problem, worst);
  return worst;
}

}  // namespace gradkern::detail::spd
