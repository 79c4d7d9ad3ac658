// The words of a `numeric_error`: which matrix was bad, why, and what the caller can do about it.
#pragma once

#include <cstdint>
#include <string>

#include "gradkern/core/error.hpp"
#include "gradkern/core/shape.hpp"
#include "gradkern/ops/spd/status.hpp"

namespace gradkern::detail::spd {

/// How the variances of a matrix's channels compare, which decides the remedy for a singular one.
enum class channel_scales : std::int32_t { unknown, alike, mixed };

inline const char* remedy_for_singular(channel_scales scales) {
  if (scales == channel_scales::mixed) {
    return " is not positive definite, and its diagonal spans many decades. If it is "
           "rank-deficient, drop any flat channel and apply shrinkage with the target "
           "\"diagonal\". "
           "The default target, or eps, would erase the faint channels";
  }
  if (scales == channel_scales::alike) {
    return " is not positive definite. If it is rank-deficient, apply shrinkage, or pass eps, in "
           "the matrices' own units, to floor its eigenvalues. If every matrix lacks the same "
           "directions, project them out with shared_subspace";
  }
  return " is not positive definite. If it is rank-deficient, apply shrinkage, or pass eps, in "
         "the matrices' own units, to floor its eigenvalues. For channels in mixed units, only "
         "shrinkage with the target \"diagonal\" keeps the faint ones";
}

/// The rest of a sentence whose subject is a bad matrix.
inline const char* cause_and_remedy(spd_status cause,
                                    channel_scales scales = channel_scales::unknown) {
  switch (cause) {
    case spd_status::non_finite:
      return " holds a NaN or an infinity. Mend or remove it. A status view lists every bad matrix";
    case spd_status::not_positive_definite:
      return remedy_for_singular(scales);
    case spd_status::empty_mean:
      return " is in a mean whose weights are all 0. Give one of them a positive value. A status "
             "view lists every bad matrix";
    case spd_status::not_converged:
      return " is in a mean that did not converge. If its matrices are nearly singular, apply "
             "shrinkage or pass a larger eps. Or raise tolerance, or set max_iterations to take "
             "the last iterate";
    case spd_status::tied_eigenvalues:
      return " has tied eigenvalues, and the gradient through their eigenvectors is not "
             "determined. For a function of the matrix, call logm, expm, sqrtm, invsqrtm, powm, "
             "reeig or logeig, whose gradients are right at ties";
    case spd_status::too_few_samples:
      return " has too few samples: its weights sum to 0, or for an unbiased estimate or an "
             "estimated shrinkage to 1.5 or less. A weight says how many times its sample counts, "
             "so multiply normalised weights w by 1 / sum(w * w)";
    default:
      return " could not be decomposed within the range and precision of f64. Pass a larger eps, or"
             " apply shrinkage";
  }
}

/// What to call a matrix whose failure no argument is blamed for.
inline const char* subject_of(spd_status cause) {
  const bool of_formula =
      cause == spd_status::decomposition_failed || cause == spd_status::not_positive_definite;
  return of_formula ? "the whitened matrix" : "the matrix";
}

/// A row-major `index` into `batch` as words, such as " at index [1, 2]".
inline std::string place_in(const shape& batch, index_t index) {
  if (batch.rank() == 0) return "";
  shape place = batch;
  for (int axis = batch.rank() - 1; axis >= 0; --axis) {
    place[axis] = index % batch[axis];
    index /= batch[axis];
  }
  return message(" at index ", place);
}

}  // namespace gradkern::detail::spd
