// The SPD formulas on one thread, over plain products and Eigen's SelfAdjointEigenSolver.
#pragma once

#include <concepts>
#include <cstddef>

// g++ 12 warns of its own AVX-512 intrinsics, as Eigen uses them.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <Eigen/Eigenvalues>
#pragma GCC diagnostic pop

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/reference/backend.hpp"
#include "gradkern/spd/batching/batch.hpp"
#include "gradkern/spd/formulas/all.hpp"
#include "gradkern/spd/linalg/host_evaluator.hpp"
#include "gradkern/spd/means/gradient.hpp"
#include "gradkern/spd/metrics/all.hpp"

namespace gradkern::detail::spd {

// A template only so that a program that never calls it does not compile Eigen's solver.
template <class Real>
struct reference_kernels {
  using real = Real;
  using dense = Eigen::Matrix<Real, Eigen::Dynamic, Eigen::Dynamic>;

  static index_t memory_size(index_t /*n*/, const team* /*helpers*/) { return 0; }
  reference_kernels(Real* /*memory*/, index_t /*n*/, const team* /*helpers*/) {}

  static void multiply(const matrix<Real>& c, const matrix<Real>& a, const matrix<Real>& b,
                       triangle /*part*/) {
    fill(c, [&](index_t i, index_t j) {
      Real sum = 0;
      for (index_t k = 0; k < a.cols; ++k) sum += a(i, k) * b(k, j);
      return sum;
    });
  }

  static bool cholesky(const matrix<Real>& x) { return spd::cholesky(x); }
  static void invert_transposed(const matrix<Real>& w, const matrix<Real>& l) {
    spd::invert_transposed(w, l);
  }

  /// Leaves every graded matrix to Jacobi.
  static bool graded_eigh(const matrix<Real>& /*x*/, const matrix<Real>& /*values*/,
                          const matrix<Real>& /*vectors*/) {
    return false;
  }

  static bool eigh(const matrix<Real>& x, bool /*finite*/, const matrix<Real>& values,
                   const matrix<Real>& vectors, bool /*with_vectors*/) {
    const Eigen::SelfAdjointEigenSolver<dense> solver(Eigen::Map<dense>(x.data, x.rows, x.cols));
    fill(values, [&](index_t i, index_t) { return solver.eigenvalues()(i); });
    fill(vectors, [&](index_t i, index_t j) { return solver.eigenvectors()(i, j); });
    return solver.info() == Eigen::Success;
  }
};

/// The `Host` of spd/batching/workers.hpp, with one worker.
template <class Real>
struct reference_host {
  using evaluator = host_evaluator<reference_kernels<Real>>;
  using single_evaluator = evaluator;

  static int worker_count() { return 1; }
  static const team* helpers() { return nullptr; }

  template <class Body>
  static void for_each(index_t tasks, const Body& body) {
    for (index_t task = 0; task < tasks; ++task) body(task, 0);
  }

  template <class Body>
  static void with_memory(index_t bytes, const Body& body) {
    body(allocate_aligned<std::byte>(static_cast<std::size_t>(bytes)).get());
  }

  static void add_squared_differences(const panel_tile& tile) {
    for (index_t i = 0; i < panel_width; ++i) {
      for (index_t j = 0; j < 2 * panel_width; ++j) {
        for (index_t k = 0; k < tile.depth * panel_width; k += panel_width) {
          const double gap = tile.rows[k + i] - tile.cols[j / panel_width][k + j % panel_width];
          tile.sums[i * tile.pitch + j] += tile.weight * gap * gap;
        }
      }
    }
  }
};

template <class Formula>
void run(const reference& /*on*/, const formula_problem<Formula>& problem) {
  run_batch<Formula>(reference_host<double>{}, problem.batch);
}

template <std::derived_from<mean_problem> Problem>
auto run(const reference& /*on*/, const Problem& problem) {
  return run_means(reference_host<double>{}, problem);
}

}  // namespace gradkern::detail::spd
