// How an input matrix enters a formula (`prepare`), and how its gradient comes back out
// (`pull_back`).
//
// Both steps depend on that matrix alone, so a broadcast input takes them once for the whole batch.
#pragma once

#include "gradkern/spd/arguments/cholesky_chart.hpp"
#include "gradkern/spd/arguments/factor.hpp"
#include "gradkern/spd/arguments/load.hpp"
#include "gradkern/spd/arguments/matrix_function.hpp"

namespace gradkern::detail::spd {

/// The last step of the preparations that take Cholesky's factor, from the checked `x.full`.
template <evaluator E>
GRADKERN_HOST_DEVICE void finish_cholesky(E& e, preparation wanted, const prepared<real_of<E>>& x) {
  const bool in_place = wanted == preparation::log_cholesky;
  if (!in_place && wanted != preparation::pivots) return;
  const auto l = in_place ? x.full : assign(e.temporary(x.full.rows, x.full.rows), x.full);
  cholesky(e, l);
  const auto pivots = diagonal_of(e, l);
  e.require(is_finite(pivots), spd_status::decomposition_failed);
  for_each_column(l, [&](index_t j) {
    if (in_place) {
      l(j, j) = log(pivots[j]);
    } else {
      x.pivots[j] = pivots[j];
    }
  });
}

/// Reads and checks the matrices of `arg` at `position`, one for each lane, and fills in `x`.
template <evaluator E, class Array>
GRADKERN_HOST_DEVICE void prepare(E& e, const basic_argument<Array>& arg,
                                  const positions_of<E>& position, const prepared<real_of<E>>& x) {
  using real = real_of<E>;
  const temporaries scope(e);
  if (!arg.decomposed()) {
    load_matrix(e, arg, position, x.full);
    const double threshold = resolution(x.full.rows, arg.source.epsilon());
    bool doubtful = arg.allowed == domain::definite;
    if (arg.wanted == preparation::base) {
      const real condition = factorise(e, x, spd_status::not_positive_definite);
      doubtful = any(!(2 * static_cast<double>(x.full.rows) * threshold * condition < real(1.0)));
    }
    if (doubtful) require_definite(e, x.full, threshold);
    return finish_cholesky(e, arg.wanted, x);
  }
  load_spectrum(e, arg, position, x);
  if (arg.wanted == preparation::root) {
    assign(x.full, matrix_function(e, square_root<real>{}, x));
  } else if (arg.wanted == preparation::inverse_root) {
    assign(x.full, matrix_function(e, inverse_square_root<real>{}, x));
  } else if (arg.wanted == preparation::logarithm) {
    assign(x.full, matrix_function(e, logarithm<real>{}, x));
  } else if (!arg.is_spectral()) {
    raise_to_floor(e, x);
    if (arg.is_base()) factor_from_spectrum(x, x.values, x.vectors, real(0.0) < real(1.0));
    finish_cholesky(e, arg.wanted, x);
  }
}

/// Turns the gradient of `x.full` into that of the matrix that the caller gave. A formula that
/// wants only the spectrum has done this itself.
template <evaluator E, class Array>
GRADKERN_HOST_DEVICE matrix_of<E> pull_back(E& e, const basic_argument<Array>& arg,
                                            const prepared<real_of<E>>& x, matrix_of<E> gradient) {
  using real = real_of<E>;
  if (arg.wanted == preparation::log_cholesky) {
    gradient = cholesky_chart<E>(e, x).inverse_gradient(gradient);
  }
  if (!arg.decomposed() || arg.is_spectral()) return gradient;
  if (arg.wanted == preparation::root) {
    return matrix_function_gradient(e, square_root<real>{}, x, gradient);
  }
  if (arg.wanted == preparation::inverse_root) {
    return matrix_function_gradient(e, inverse_square_root<real>{}, x, gradient);
  }
  if (arg.wanted == preparation::logarithm)
    return matrix_function_gradient(e, logarithm<real>{}, x, gradient);
  return through_floor(e, x, gradient);
}

}  // namespace gradkern::detail::spd
