// The SPD formulas on threads, one matrix at a time on each.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>

#include "gradkern/core/spd/batch.hpp"
#include "gradkern/core/spd/mean.hpp"
#include "gradkern/cpu/scratch.hpp"
#include "gradkern/cpu/spd/eigensolver.hpp"
#include "gradkern/cpu/spd/product.hpp"
#include "gradkern/cpu/threads.hpp"

namespace gradkern::detail::spd {

template <class Arch>
class cpu_kernels {
  using solver = eigensolver<typename simd<double, Arch>::scalar>;

 public:
  static index_t memory_size(index_t n) {
    return std::max(solver::memory_size(n), small_product<Arch>::panel_rows * n);
  }
  explicit cpu_kernels(double* memory) : memory_(memory) {}

  void multiply(const matrix<double>& c, const matrix<double>& a, const matrix<double>& b,
                triangle part) const {
    small_product<Arch>::multiply(c, a, b, part, memory_);
  }

  bool eigh(const matrix<double>& x, const matrix<double>& values, const matrix<double>& vectors,
            bool with_vectors) const {
    return solver::solve(x, values, vectors, with_vectors, memory_);
  }

 private:
  double* memory_;
};

template <class Arch>
class cpu_host {
 public:
  using engine = scalar_engine<cpu_kernels<Arch>>;

  cpu_host(const char* operation, const cpu& on, index_t count, index_t n)
      : operation_(operation), on_(on), team_(operation, on, useful_workers(count, n)) {}

  int workers() const { return team_.size(); }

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

 private:
  const char* operation_;
  const cpu& on_;
  team team_;
};

template <class Formula>
void run(const cpu& on, const batch_problem& p, Formula /*formula*/) {
  run_batch<Formula>(cpu_host<native_arch>(p.operation, on, p.batch.count(), longest_side(p)), p);
}

// A template, so that only a program that takes a mean compiles one.
template <std::same_as<mean_problem> Problem>
mean_result run(const cpu& on, const Problem& p) {
  return run_means(cpu_host<native_arch>(Problem::operation, on, p.samples.count(), p.n), p);
}

}  // namespace gradkern::detail::spd
