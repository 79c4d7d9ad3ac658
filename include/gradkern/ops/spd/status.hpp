// How an SPD call tells of a bad matrix.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "gradkern/core/integer.hpp"

namespace gradkern {

/// What became of one matrix of a batch. Anything but `ok` comes with a result of NaN.
enum class spd_status : std::int32_t {
  ok = 0,
  non_finite = 1,
  not_positive_definite = 2,
  decomposition_failed = 3,
  invalid_weights = 4,  ///< negative or not finite, on `cuda`. The other back ends refuse the call.
  empty_mean = 5,       ///< the weights of its mean are all 0
  not_converged = 6,    ///< its mean did not converge within the default number of iterations
  tied_eigenvalues = 7,  ///< the gradient through their eigenvectors is not determined
  too_few_samples = 8,   ///< its samples' weights sum to too little
};

/// A matrix was bad and the call had no `status`. The rest of the batch has been computed.
class __attribute__((visibility("default"))) numeric_error : public std::runtime_error {
 public:
  numeric_error(const std::string& what, index_t index, spd_status cause)
      : std::runtime_error(what), index_(index), cause_(cause) {}

  /// The first bad matrix, counted in row-major order over the leading axes.
  index_t index() const { return index_; }
  spd_status cause() const { return cause_; }

 private:
  index_t index_;
  spd_status cause_;
};

}  // namespace gradkern
