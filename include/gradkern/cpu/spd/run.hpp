// Runs the SPD formulas and means on the CPU's threads. It lends the runners of spd/batching/ and
// spd/means/ one of two sets of kernels: eight matrices at a time on the lanes of a `pack`, or one
// at a time where they are few or large.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>

#include "gradkern/cpu/scratch.hpp"
#include "gradkern/cpu/spd/eigensolver.hpp"
#include "gradkern/cpu/spd/lane_eigensolver.hpp"
#include "gradkern/cpu/spd/lane_product.hpp"
#include "gradkern/cpu/spd/lane_transpose.hpp"
#include "gradkern/cpu/spd/panel_distances.hpp"
#include "gradkern/cpu/spd/product.hpp"
#include "gradkern/cpu/threads.hpp"
#include "gradkern/spd/batching/batch.hpp"
#include "gradkern/spd/formulas/all.hpp"
#include "gradkern/spd/linalg/host_evaluator.hpp"
#include "gradkern/spd/means/gradient.hpp"
#include "gradkern/spd/metrics/all.hpp"

namespace gradkern::detail::spd {

template <class Real, class Product, class Solver>
class cpu_kernels {
 public:
  using real = Real;

  static index_t memory_size(index_t n) {
    return std::max(Solver::memory_size(n), Product::memory_size(n));
  }
  explicit cpu_kernels(real* memory) : memory_(memory) {}

  void multiply(const matrix<real>& c, const matrix<real>& a, const matrix<real>& b,
                triangle part) const {
    Product::multiply(c, a, b, part, memory_);
  }

  mask_of<real> eigh(const matrix<real>& x, const mask_of<real>& finite, const matrix<real>& values,
                     const matrix<real>& vectors, bool with_vectors) const {
    return Solver::solve(x, finite, values, vectors, with_vectors, memory_);
  }

 private:
  real* memory_;
};

template <class Arch>
using single_kernels =
    cpu_kernels<double, small_product<Arch>, eigensolver<typename simd<double, Arch>::scalar>>;
template <class Arch>
using lane_kernels = cpu_kernels<pack<Arch>, lane_product<Arch>, lane_eigensolver<Arch>>;

/// The `Host` of spd/batching/workers.hpp, on a team of threads.
template <class Arch, template <class> class Kernels>
class cpu_host {
 public:
  using evaluator = host_evaluator<Kernels<Arch>>;
  using single_evaluator = host_evaluator<single_kernels<Arch>>;

  cpu_host(const char* operation, const cpu& on, index_t count, index_t n)
      : operation_(operation),
        on_(on),
        team_(operation, on, useful_workers(count, n, lane_group_of<evaluator>::lanes)) {}

  int worker_count() const { return team_.size(); }

  template <class Body>
  void for_each(index_t tasks, const Body& body) const {
    team_.for_each(tasks, body);
  }

  template <class Body>
  void with_memory(index_t bytes, const Body& body) const {
    scratch_layout layout;
    const auto all = layout.reserve<std::byte>(bytes);
    with_scratch(operation_, on_, layout, [&](const scratch& memory) { body(memory(all)); });
  }

  static void add_squared_differences(const panel_tile& tile) { add_panel_distances<Arch>(tile); }

 private:
  const char* operation_;
  const cpu& on_;
  team team_;
};

/// A group costs the same however many of its lanes are used, and pays off from about four
/// matrices. It needs eight times the cache of one matrix, so large ones must fill it, and the
/// largest go alone.
inline bool suits_lanes(index_t count, index_t n) {
  return count >= (n <= 128 ? 4 : 8) && n <= 256;
}

/// Calls `use(host)` for `total` matrices of n x n, of which `count` at a time can share lanes.
template <class Arch, class Use>
auto with_host(const char* operation, const cpu& on, index_t total, index_t count, index_t n,
               const Use& use) {
  if (suits_lanes(count, n)) return use(cpu_host<Arch, lane_kernels>(operation, on, total, n));
  return use(cpu_host<Arch, single_kernels>(operation, on, total, n));
}

template <class Formula>
void run(const cpu& on, const formula_problem<Formula>& problem) {
  const batch_problem& p = problem.batch;
  const index_t count = p.batch.count();
  with_host<native_arch>(p.operation, on, count, count, longest_side(p),
                         [&](const auto& host) { run_batch<Formula>(host, p); });
}

// A template, so that only a program that takes a mean compiles one.
template <std::derived_from<mean_problem> Problem>
auto run(const cpu& on, const Problem& p) {
  return with_host<native_arch>(p.operation, on, p.samples.count(), p.count, p.n,
                                [&](const auto& host) { return run_means(host, p); });
}

}  // namespace gradkern::detail::spd
