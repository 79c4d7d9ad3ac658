// The gradient of a mean, in two steps. The first finds one matrix Z for each mean, already divided
// by its total weight. The second is an ordinary formula over the samples.
#pragma once

#include "gradkern/core/spd/batch.hpp"
#include "gradkern/core/spd/mean.hpp"

namespace gradkern::detail::spd {

/// x, weight, mean, z -> dx, dweight
struct karcher_gradient {
  template <engine E>
  static void apply(E& e, item_of<E>& it) {
    using real = real_of<E>;
    const pencil<E> pair(e, it.in[2], it.in[0].full, domain::definite);
    const auto dual = pair.dual(e);
    const auto rotated = congruence(e, dual.transposed(), it.in[3].full);
    it.out[0] = weighted_congruence(e, dual, rotated, [&](index_t i, index_t j) {
      return it.in[1].full[0] *
             logarithm<real>{}.divided_difference(pair.values[i], pair.values[j]);
    });
    real sum(0.0);
    for (index_t i = 0; i < rotated.rows; ++i) sum += rotated(i, i) * log(pair.values[i]);
    it.out[1] = scalar(e, sum);
  }
};

/// log x, weight, log mean, z -> the gradients of the first two
struct log_euclidean_mean_gradient {
  template <engine E>
  static void apply(E& e, item_of<E>& it) {
    const auto& z = it.in[3].full;
    it.out[1] = scalar(e, dot(z, difference(e, it.in[0].full, it.in[2].full)));
    it.out[0] = scaled(e, it.in[1].full[0], z);
  }
};

template <class Host>
class mean_gradient_job {
  using E = typename Host::engine;

 public:
  mean_gradient_job(const Host& host, arena& memory, const mean_gradient_problem& problem)
      : p_(problem.with_adjoints(
            memory.take<double>(problem.batch.count(), problem.n * problem.n))),
        solvers_(host, memory, p_),
        terms_(host, memory, p_.terms,
               p_.kind == mean_kind::karcher ? &karcher_gradient::apply<E>
                                             : &log_euclidean_mean_gradient::apply<E>) {}

  /// The second step meets the same bad matrices as the first, and reports them.
  void run() const {
    solvers_.for_each([&](mean_solver<Host>& solver, const sample_set<Host>&, int) {
      solver.solve_adjoint(p_.dmean);
    });
    terms_.run();
  }

 private:
  mean_gradient_problem p_;
  mean_solvers<Host> solvers_;
  batch_job<Host> terms_;
};

template <class Host>
void run_means(const Host& host, const mean_gradient_problem& problem) {
  launch<mean_gradient_job<Host>>(host, problem);
}

}  // namespace gradkern::detail::spd
