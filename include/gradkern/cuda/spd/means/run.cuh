// Runs a batch of means on a GPU. All of them advance together, in rounds, each with the solver of
// spd/means/solver.hpp.
//
//   weigh_kernel             total the weights of each mean
//   solver_kernel            begin each solver
//   for each round:
//     terms_kernel           a thread group sums the wanted term over one chunk of a mean's samples
//     add_chunks_kernel      add up the chunks
//     solver_kernel          a thread group resumes one solver with its sum
//     progress_kernel        every few rounds: tell the host whether all have finished
//   blame_kernel             give a mean's own failure to each of its samples
//
// A mean that has finished sits the later rounds out. A flat metric takes one round, so only
// the Karcher and Wasserstein means wait for the stream.
#pragma once

#include <concepts>

#include "gradkern/cuda/spd/batching/run.cuh"
#include "gradkern/cuda/spd/means/kernels.cuh"

namespace gradkern::detail::spd::device {

/// Lays out the scratch memory of a batch of means, and launches its kernels.
template <class Plan = mean_plan>
class mean_launcher {
 public:
  mean_launcher(scratch_layout& layout, const mean_problem& p)
      : means_(p.batch.count()),
        sums_{means_, chunks_for(means_, p.count, group_size_for_rows(p.n)),
              p.n * p.n + Plan::numbers},
        groups_(p.operation, layout, means_ * sums_.chunks,
                group_needs{p.n, p.n, p.n * (2 * p.n + level_columns), 7}),
        partial_sums_(layout.reserve<real>(sums_.elements())),
        records_(layout.reserve<mean_record>(means_)),
        solvers_(layout.reserve<real>(capped_product(means_, p.n * task_of(p).columns()))),
        kept_(layout.reserve<real>(
            capped_product(p.samples.count(), kept_matrices(p.metric) * p.n * p.n))),
        progress_(layout.reserve<mean_progress>(1)) {}

  /// Enqueues the rounds. For means that iterate, it waits for the stream between them, and returns
  /// the worst result.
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
    if (is_flat(p.metric)) {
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
    Plan plan{{p.metric, broadcast_to(p.batch, p.initial), broadcast_to(p.batch, p.dmean),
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
  device::run_mean_gradient<mean_gradient>(on, p);
}

}  // namespace gradkern::detail::spd
