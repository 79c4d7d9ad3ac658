// What a formula computes with. Formulas are written once, over this concept, and each back end
// supplies a model of it: `host_evaluator` on a CPU, and `group_evaluator` on a GPU.
#pragma once

#include <concepts>
#include <utility>

#include "gradkern/ops/spd/status.hpp"
#include "gradkern/spd/linalg/lanes.hpp"

namespace gradkern::detail::spd {

template <class Evaluator>
using real_of = typename Evaluator::real;
template <class Evaluator>
using matrix_of = matrix<real_of<Evaluator>>;
template <class Evaluator>
using positions_of = typename Evaluator::positions;

/// What one worker computes with. A failure does not stop a formula, since the other lanes go on.
/// The evaluator records the first failure on each lane, and whoever stores the results replaces
/// that lane's with NaN.
template <class E>
concept evaluator = requires(E& e, matrix_of<E> m, index_t i, real_of<E> x) {
  { e.temporary(i, i) } -> std::same_as<matrix_of<E>>;
  e.release(e.mark());  // frees the temporaries made since the mark
  e.multiply(m, m, m, triangle::lower);
  e.decompose(m, m, m);  // x, ascending values, vectors
  e.eigenvalues(m, m);
  e.require(x > 0.0, spd_status::ok);   // records that status where the condition fails
  e.has_shifted_cholesky(m, double{});  // whether X - shift diag(X) is positive definite
};

/// Frees the temporaries made during its life.
template <evaluator E>
class temporaries {
 public:
  GRADKERN_HOST_DEVICE explicit temporaries(E& e) : evaluator_(e), mark_(e.mark()) {}
  temporaries(const temporaries&) = delete;
  temporaries& operator=(const temporaries&) = delete;
  GRADKERN_HOST_DEVICE ~temporaries() { evaluator_.release(mark_); }

 private:
  E& evaluator_;
  decltype(std::declval<E&>().mark()) mark_;
};

}  // namespace gradkern::detail::spd
