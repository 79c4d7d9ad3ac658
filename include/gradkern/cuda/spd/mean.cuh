// Runs a batch of means, all at once, in rounds.
//
// In a round, groups sum the terms that each mean's solver wants over its samples, and then one
// group for each mean resumes that solver. A mean that is finished sits the later rounds out.
#pragma once

#include <algorithm>
#include <concepts>

#include "gradkern/cuda/spd/batch.cuh"
#include "gradkern/spd/means/newton.hpp"

namespace gradkern::detail::spd::device {

struct mean_record {
  mean_state state;
  weight_divisor weights;
};

struct mean_plan {
  /// A sum is a matrix, and then these two numbers.
  enum { failures, max_curvature, numbers };

  __device__ int n() const { return x.source.rows; }

  __device__ mean_solver<group_evaluator, batch_array> solver(group_evaluator& e, mean_state& state,
                                                              index_t which) const {
    return {e, task, state, solvers + which * n() * task.columns(), which, which};
  }

  __device__ newton_sample<real> kept_sample(index_t i) const {
    if (task.kind != mean_kind::karcher) return {};
    const int size = n() * n();
    real* first = kept + 3 * i * size;
    return {{first, n(), n()}, {first + size, n(), n()}, {first + size + size, n(), n()}};
  }

  __device__ double weight(index_t i) const { return weights[weights.offsets(i)]; }

  mean_task<batch_array> task;
  batch_argument x;
  batch_argument logarithm;  ///< of x
  batch_array weights;
  batch_array mean;
  status_view status;
  index_t count;  ///< of samples in each mean
  chunked_sums sums;
  mean_record* records;
  real* solvers;
  real* kept;
};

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
      const auto read = [&](preparation wanted) {
        const batch_argument& arg = wanted == preparation::logarithm ? p.logarithm : p.x;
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

/// One block of `max_group_size` threads.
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

/// Blames a mean's own failure on each of its samples. A gradient's formula has found all but
/// those of the weights for itself.
template <class Plan>
__global__ void blame_kernel(const __grid_constant__ Plan p) {
  for (index_t i = gpu::grid_index(); i < p.sums.count * p.count; i += gpu::grid_size()) {
    const spd_status cause = p.records[i / p.count].state.own_failure.cause;
    const bool of_weights = cause == spd_status::invalid_weights || cause == spd_status::empty_mean;
    if (p.task.dmean.source.present ? of_weights : cause != spd_status::ok) p.status.note(i, cause);
  }
}

/// Lays out the scratch memory of a batch of means, and launches its kernels.
template <class Plan = mean_plan>
class mean_launcher {
 public:
  mean_launcher(scratch_layout& layout, const mean_problem& p)
      : means_(p.batch.count()),
        sums_{means_, chunks_for(means_, p.count, group_size_for_rows(p.n)),
              p.n * p.n + Plan::numbers},
        groups_(p.operation, layout, means_ * sums_.chunks,
                group_needs{p.n, p.n, p.n * (2 * p.n + level_columns), 6}),
        partial_sums_(layout.reserve<real>(sums_.elements())),
        records_(layout.reserve<mean_record>(means_)),
        solvers_(layout.reserve<real>(capped_product(means_, p.n * p.task().columns()))),
        kept_(layout.reserve<real>(
            p.kind == mean_kind::karcher ? capped_product(p.samples.count(), 3 * p.n * p.n) : 0)),
        progress_(layout.reserve<mean_progress>(1)) {}

  /// Waits for the stream if the means are Karcher's, and only then knows their result.
  mean_result solve(const gpu::queue& queue, const mean_problem& p) const {
    const Plan plan = plan_for(queue, p);
    const auto run_round = [&] {
      groups_.launch(queue, terms_kernel<Plan>, means_ * sums_.chunks, plan);
      add_chunks(queue, plan.sums);
      groups_.launch(queue, solver_kernel<Plan>, means_, plan, false);
    };
    const int threads_per_mean = p.weights.present ? group_size_for(p.count) : 1;
    queue.launch(weigh_kernel<Plan>, group_launch(means_, threads_per_mean), plan,
                 threads_per_mean);
    groups_.launch(queue, solver_kernel<Plan>, means_, plan, true);
    if (p.kind == mean_kind::log_euclidean) {
      if (!p.dmean.source.present) run_round();
      return {};
    }
    mean_progress progress{.worst = {}, .finished = false};
    while (!progress.finished) {
      for (int round = 0; round < rounds_between_tests; ++round) run_round();
      queue.launch(progress_kernel<mean_record>, {1, max_group_size}, plan.records, means_,
                   p.params.tolerance, queue(progress_));
      queue.check("cudaMemcpyAsync", cudaMemcpyAsync(&progress, queue(progress_), sizeof(progress),
                                                     cudaMemcpyDeviceToHost, queue.stream()));
      queue.check("cudaStreamSynchronize", cudaStreamSynchronize(queue.stream()));
    }
    return progress.worst;
  }

  void blame(const gpu::queue& queue, const mean_problem& p) const {
    if (!p.params.status) return;
    queue.launch(blame_kernel<Plan>, gpu::strided_launch(p.samples.count()), plan_for(queue, p));
  }

 private:
  static constexpr int rounds_between_tests = 4;  // a test costs as much as a few idle rounds

  Plan plan_for(const gpu::queue& queue, const mean_problem& p) const {
    Plan plan{{p.kind, broadcast_to(p.batch, p.initial), broadcast_to(p.batch, p.dmean),
               p.params.tolerance, p.params.max_iterations},
              broadcast_to(p.samples, p.x),
              broadcast_to(p.samples, p.x),
              {p.weights_or_one(), p.samples},
              {p.mean, p.batch},
              p.params.status,
              p.count,
              sums_,
              queue(records_),
              queue(solvers_),
              queue(kept_)};
    plan.logarithm.wanted = preparation::logarithm;
    plan.sums.data = queue(partial_sums_);
    return plan;
  }

  index_t means_;
  chunked_sums sums_;
  group_launcher groups_;
  slot<real> partial_sums_;
  slot<mean_record> records_;
  slot<real> solvers_;
  slot<real> kept_;
  slot<mean_progress> progress_;
};

template <class Formula>
void run_mean_gradient(const cuda& on, const mean_gradient_problem& given) {
  scratch_layout layout;
  const auto adjoints = layout.reserve<double>(given.mean_shape().count());
  const mean_launcher<> means(layout, given);
  const batch_launcher<Formula> terms(layout, given.with_adjoints(nullptr).terms);
  gpu::enqueue(given.operation, on, layout, [&](const gpu::queue& queue) {
    const mean_gradient_problem p = given.with_adjoints(queue(adjoints));
    means.solve(queue, p);
    terms.run(queue, p.terms);
    means.blame(queue, p);
  });
}

}  // namespace gradkern::detail::spd::device

namespace gradkern::detail::spd {

// Templates, so that only a program that takes a mean compiles one.

template <std::same_as<mean_problem> Problem>
mean_result run(const cuda& on, const Problem& p) {
  scratch_layout layout;
  const device::mean_launcher<> means(layout, p);
  mean_result worst;
  gpu::enqueue(p.operation, on, layout, [&](const gpu::queue& queue) {
    worst = means.solve(queue, p);
    means.blame(queue, p);
  });
  return worst;
}

template <std::same_as<mean_gradient_problem> Problem>
void run(const cuda& on, const Problem& p) {
  p.kind == mean_kind::karcher ? device::run_mean_gradient<karcher_gradient>(on, p)
                               : device::run_mean_gradient<log_euclidean_mean_gradient>(on, p);
}

}  // namespace gradkern::detail::spd
