// The kernels of a batch of means, in the order in which run.cuh describes them.
#pragma once

#include <cmath>

#include "gradkern/cuda/spd/means/plan.cuh"

namespace gradkern::detail::spd::device {

/// Starts each mean's record, from its weights.
template <class Plan>
__global__ void weigh_kernel(const __grid_constant__ Plan p, int group_size) {
  const thread_group group = thread_group::partition(group_size);
  for (index_t mean = group.index(); mean < p.sums.count; mean += group.count()) {
    const auto for_each_weight = [&](const auto& visit) {
      for (index_t i = group.rank; i < p.count; i += group.size)
        visit(p.weight(mean * p.count + i));
    };
    weight_divisor weights{1, static_cast<double>(p.count)};
    if (p.weights.data != nullptr) {
      weights = {};
      for_each_weight(
          [&](double w) { weights.largest = w >= 0 ? max(weights.largest, w) : infinity; });
      weights.largest = group.largest(weights.largest);
      for_each_weight([&](double w) { weights.total += w / weights.largest; });
      weights.total = group.sum(weights.total);
    }
    mean_state state;
    if (weights.largest == 0) state.fail(spd_status::empty_mean);
    if (weights.largest > f64_max) state.fail(spd_status::invalid_weights);
    if (group.rank == 0) p.records[mean] = {state, weights};
  }
}

/// A group adds up one chunk of one mean's samples.
template <class Plan>
__global__ void __launch_bounds__(max_group_size, 1)
    terms_kernel(const shared_arena memory, const __grid_constant__ Plan p) {
  const thread_group group = memory.enter();
  group_evaluator e;
  for (index_t k = group.index(); k < p.sums.count * p.sums.chunks; k += group.count()) {
    const index_t mean = k / p.sums.chunks;
    const index_t chunk = k - mean * p.sums.chunks;
    mean_record& record = p.records[mean];
    const term_kind terms = record.state.wanted;
    if (terms == term_kind::none) continue;
    const group_matrix given = p.solver(e, record.state, mean).given();
    const temporaries sum_scope(e);
    const group_matrix sum = set_all(e.temporary(p.n(), p.n()), 0);
    double failures = 0;
    double max_curvature = 0;
    for (index_t i = mean * p.count + chunk; i < (mean + 1) * p.count; i += p.sums.chunks) {
      const double weight = record.weights.divide(p.weight(i));
      if (weight == 0) {
        if (group.rank == 0) p.status.note(i, spd_status::ok);
        continue;
      }
      const temporaries scope(e);
      const auto read = [&] {
        const batch_argument& arg = terms == term_kind::logarithms ? p.logarithm : p.x;
        const prepared<real> x(arg, e.temporary(p.n(), arg.columns()).data);
        prepare(e, arg, i, x);
        return x.full;
      };
      const newton_sample<real> kept = p.kept_sample(i);
      add_scaled(sum, weight, term_of(e, terms, kept, given, read));
      if (terms == term_kind::tangent) max_curvature += weight * kept.max_curvature();
      const spd_status cause = e.take_cause();
      failures += cause == spd_status::ok ? 0 : 1;
      if (group.rank == 0) p.status.note(i, cause);
    }
    real* numbers = assign({p.sums.chunk(mean, chunk), p.n(), p.n()}, sum).data + sum.size();
    if (group.rank > 0) continue;
    numbers[Plan::failures] = failures;
    numbers[Plan::max_curvature] = max_curvature;
  }
}

/// Begins or resumes each solver, and writes the answer of one that has finished.
template <class Plan>
__global__ void __launch_bounds__(max_group_size, 1)
    solver_kernel(const shared_arena memory, const __grid_constant__ Plan p, bool first) {
  const thread_group group = memory.enter();
  group_evaluator e;
  for (index_t mean = group.index(); mean < p.sums.count; mean += group.count()) {
    mean_state state = p.records[mean].state;
    auto solver = p.solver(e, state, mean);
    const temporaries scope(e);
    if (first) {
      solver.begin();
    } else {
      if (state.wanted == term_kind::none) continue;
      const group_matrix total{p.sums.total(mean), p.n(), p.n()};
      const real* numbers = total.data + total.size();
      assign(solver.sum(), total);
      solver.resume(numbers[Plan::failures] == 0, numbers[Plan::max_curvature]);
    }
    if (state.wanted == term_kind::none)
      store(p.mean, mean, solver.answer(p.records[mean].weights));
    group.sync();
    if (group.rank == 0) p.records[mean].state = state;
  }
}

struct mean_progress {
  mean_result worst;
  bool finished = true;
};

/// Finds the worst result, and whether any solver still wants a sum. Launch it as one block of
/// `max_group_size` threads.
template <class Record>
__global__ void progress_kernel(const Record* records, index_t means, double tolerance,
                                mean_progress* progress) {
  const thread_group group = thread_group::partition(max_group_size);
  mean_result own;
  bool running = false;
  for (index_t mean = group.rank; mean < means; mean += group.size) {
    own = worse_of(own, records[mean].state.result(tolerance));
    running = running || records[mean].state.wanted != term_kind::none;
  }
  const mean_result worst{
      static_cast<int>(group.largest(own.iterations)),
      group.any(std::isnan(own.residual)) ? not_a_number : group.largest(own.residual),
      !group.any(!own.converged)};
  const bool finished = !group.any(running);
  if (group.rank == 0) *progress = {worst, finished};
}

/// Gives a mean's own failure to each of its samples. In a backward call, the formula over the
/// samples has already reported every failure but those of the weights.
template <class Plan>
__global__ void blame_kernel(const __grid_constant__ Plan p) {
  for (index_t i = gpu::grid_index(); i < p.sums.count * p.count; i += gpu::grid_size()) {
    const spd_status cause = p.records[i / p.count].state.own_failure.cause;
    const bool of_weights = cause == spd_status::invalid_weights || cause == spd_status::empty_mean;
    if (p.task.dmean.source.present ? of_weights : cause != spd_status::ok) p.status.note(i, cause);
  }
}

}  // namespace gradkern::detail::spd::device
