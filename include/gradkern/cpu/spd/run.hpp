// Runs the SPD formulas and means on the CPU's threads. It lends the runners of spd/batching/ and
// spd/means/ one of two sets of kernels: several matrices at a time on the lanes of a `pack`, or
// one at a time where they are few or large.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>

#include "gradkern/cpu/scratch.hpp"
#include "gradkern/cpu/spd/crowding.hpp"
#include "gradkern/cpu/spd/dense/elementwise.hpp"
#include "gradkern/cpu/spd/lanes/kernels.hpp"
#include "gradkern/cpu/spd/panel_distances.hpp"
#include "gradkern/cpu/threads.hpp"
#include "gradkern/spd/batching/batch.hpp"
#include "gradkern/spd/formulas/all.hpp"
#include "gradkern/spd/linalg/host_evaluator.hpp"
#include "gradkern/spd/means/gradient.hpp"
#include "gradkern/spd/metrics/all.hpp"

namespace gradkern::detail::spd {

/// How many threads one matrix of n x n keeps busy.
inline index_t threads_for_one(index_t n) {
  return std::max<index_t>(n / 64, 1);
}

/// The `Host` of spd/batching/workers.hpp, on a team of threads.
template <class Arch, class Kernels>
class cpu_host {
 public:
  using evaluator = host_evaluator<Kernels>;
  using single_evaluator = host_evaluator<dense_kernels<Arch>>;

  cpu_host(const char* operation, const cpu& on, index_t count, index_t n)
      : operation_(operation),
        on_(on),
        work_(10 * static_cast<double>(count) * std::pow(static_cast<double>(n), 3)),
        team_(operation, on, std::max(useful_workers(count, n, lanes), threads_for_one(n))),
        workers_(static_cast<int>(
            std::clamp<index_t>(useful_workers(count, n, lanes), 1, team_.size()))) {
    // A few matrices may be done sooner one by one, each shared by all the threads. That gives a
    // speed-up of about (threads + 1) / 2.
    const index_t rounds = ceil_div(count, workers_);
    const index_t threads = std::min<index_t>(team_.size(), threads_for_one(n));
    if (lanes == 1 && 2 * count < rounds * (threads + 1)) workers_ = 1;
  }

  int worker_count() const { return workers_; }
  const team* helpers() const { return &team_; }

  /// Only the workers have memory, and the team may have more threads than that.
  template <class Body>
  void for_each(index_t tasks, const Body& body) const {
    const bool alone = !on_.executor && crowding::favours_one_thread(work_);
    crowding::watch(team(operation_, on_, alone ? 1 : workers_), tasks, body);
  }

  template <class Body>
  void with_memory(index_t bytes, const Body& body) const {
    scratch_layout layout;
    const auto all = layout.reserve<std::byte>(bytes);
    with_scratch(operation_, on_, layout, [&](const scratch& memory) { body(memory(all)); });
  }

  static void add_squared_differences(const panel_tile& tile) { add_panel_distances<Arch>(tile); }

 private:
  static constexpr index_t lanes = lane_group_of<evaluator>::lanes;

  const char* operation_;
  const cpu& on_;
  double work_;  // about the multiply-adds of decomposing every matrix
  team team_;
  int workers_;
};

/// A group costs the same however many of its lanes are used, so larger matrices must fill more of
/// it. Beyond n = 44 it has outgrown the caches, and one matrix fills the lanes well enough.
/// Without eigenvectors, a group holds less, and stays ahead up to twice that size.
inline bool suits_lanes(index_t count, index_t n, bool with_vectors) {
  return n <= (with_vectors ? 44 : 88) && count > n / 5;
}

/// Whether most entries of a batch take eigenvectors. Only distances are known not to.
template <class Formula>
bool takes_vectors(const batch_problem& p) {
  if (!std::derived_from<Formula, distance_formula> || p.inputs[1].decomposed()) return true;
  return p.inputs[0].decomposed() && !std::same_as<Formula, pairwise_formula>;
}

/// Calls `use(host)` for `total` matrices of n x n, of which `count` at a time can share lanes.
template <class Arch, class Use>
auto with_host(const char* operation, const cpu& on, index_t total, index_t count, index_t n,
               const Use& use, bool with_vectors = true) {
  if (suits_lanes(count, n, with_vectors))
    return use(cpu_host<Arch, lane_kernels<pack<Arch>>>(operation, on, total, n));
  return use(cpu_host<Arch, dense_kernels<Arch>>(operation, on, total, n));
}

template <class Formula>
void run(const cpu& on, const formula_problem<Formula>& problem) {
  const batch_problem& p = problem.batch;
  const index_t count = p.batch.count();
  const index_t n = longest_side(p);
  const auto use = [&](const auto& host) { run_batch<Formula>(host, p); };
  // A pack of one vector leaves tiny matrices waiting on each division and root. Two hide that.
  // The panels of pairwise distances take at most eight lanes.
  if constexpr (pack<native_arch>::parts == 1 && !std::same_as<Formula, pairwise_formula>) {
    using wide_host = cpu_host<native_arch, lane_kernels<pack<native_arch, 16>>>;
    if (n <= 14 && count >= 64) return use(wide_host(p.operation, on, count, n));
  }
  with_host<native_arch>(p.operation, on, count, count, n, use, takes_vectors<Formula>(p));
}

// A template, so that only a program that takes a mean compiles one.
template <std::derived_from<mean_problem> Problem>
auto run(const cpu& on, const Problem& p) {
  return with_host<native_arch>(p.operation, on, p.samples.count(), p.count, p.n,
                                [&](const auto& host) { return run_means(host, p); });
}

}  // namespace gradkern::detail::spd
