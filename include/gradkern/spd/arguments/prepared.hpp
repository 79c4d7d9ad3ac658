// A formula's view of its inputs and outputs, for one entry of a batch.
#pragma once

#include "gradkern/ops/spd/argument.hpp"
#include "gradkern/ops/spd/metrics.hpp"
#include "gradkern/spd/linalg/evaluator.hpp"

namespace gradkern::detail::spd {

/// A prepared argument: handles to the parts of one block of memory, its *record*. The factors are
/// there only for a base, and the spectrum only if the argument is `decomposed()`.
template <class Real>
struct prepared {
  prepared() = default;
  template <class Array>
  GRADKERN_HOST_DEVICE prepared(const basic_argument<Array>& arg, Real* memory)
      : full{memory, arg.source.rows, arg.source.cols} {
    memory += full.size();
    const auto next = [&](typename matrix<Real>::index cols) {
      const matrix<Real> part{memory, full.rows, cols};
      memory += part.size();
      return part;
    };
    if (arg.is_base()) {
      factor = next(full.rows);
      whitener = next(full.rows);
    }
    if (arg.wanted == preparation::pivots) pivots = next(1);
    if (!arg.decomposed()) return;
    vectors = next(full.rows);
    values = next(1);
    raw_values = next(1);
    floor_slopes = next(1);
  }

  /// `values`, `raw_values` and `floor_slopes`, side by side.
  GRADKERN_HOST_DEVICE matrix<Real> levels() const {
    return {values.data, values.rows, level_columns};
  }

  matrix<Real> full;      ///< both triangles of X, or of the function of X that was wanted
  matrix<Real> factor;    ///< of a base: some R with X = R Rᵀ
  matrix<Real> whitener;  ///< W = R^-ᵀ, so that Wᵀ X W = I
  matrix<Real> pivots;
  matrix<Real> vectors;
  matrix<Real> values;
  matrix<Real> raw_values;    ///< before the floor
  matrix<Real> floor_slopes;  ///< the floor's derivatives along the diagonal of X
};

template <class Real>
GRADKERN_HOST_DEVICE auto was_floored(const prepared<Real>& x) {
  return smallest(x.raw_values) < smallest(x.values);
}

/// One entry of a batch, as a formula sees it. A formula points each output that is `wanted` at a
/// matrix, usually a temporary.
template <class Real>
struct item {
  prepared<Real> in[max_inputs]{};
  matrix<Real> out[max_outputs]{};
  bool wanted[max_outputs]{};
  double epsilon = 0;  ///< of the dtype
  metric_options options{};
};

template <class Evaluator>
using item_of = item<real_of<Evaluator>>;

}  // namespace gradkern::detail::spd
