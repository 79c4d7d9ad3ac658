// Scalar arithmetic in f64, and the thresholds of rounding error that every back end shares.
#pragma once

#include <cmath>
#include <limits>

#include "gradkern/core/host_device.hpp"
#include "gradkern/core/integer.hpp"

namespace gradkern::detail::spd {

inline constexpr double f32_epsilon = std::numeric_limits<float>::epsilon();
inline constexpr double f64_epsilon = std::numeric_limits<double>::epsilon();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
inline constexpr double f64_min = std::numeric_limits<double>::min();
inline constexpr double f64_max = std::numeric_limits<double>::max();
inline constexpr double infinity = std::numeric_limits<double>::infinity();

// With these, `double` reads as a vector of one lane. A vector type brings its own through ADL.
using std::abs, std::exp, std::expm1, std::log, std::log1p, std::pow, std::sqrt;
GRADKERN_HOST_DEVICE inline double select(bool condition, double yes, double no) {
  return condition ? yes : no;
}
GRADKERN_HOST_DEVICE inline bool any(bool condition) {
  return condition;
}
GRADKERN_HOST_DEVICE inline double max(double a, double b) {
  return a < b ? b : a;
}
GRADKERN_HOST_DEVICE inline double min(double a, double b) {
  return b < a ? b : a;
}

/// One step of Kahan's compensated sum. The error of a plain sum grows with the number of samples,
/// until the covariance of a long rank-deficient recording passes for positive definite.
GRADKERN_HOST_DEVICE inline void add_compensated(double& sum, double& compensation, double term) {
  const double before = sum;
  term += compensation;
  sum += term;
  compensation = term - (sum - before);
}

/// The relative size under which an eigenvalue of an n x n matrix is rounding error.
GRADKERN_HOST_DEVICE inline double resolution(index_t n, double epsilon) {
  return max(epsilon, 4 * static_cast<double>(n) * f64_epsilon);
}

/// An ordinary eigensolver errs in each eigenvalue by ε λmax. So under this part of λmax, it keeps
/// fewer than 8 digits.
inline constexpr double graded_ratio = 1e-8;

/// A solver divides its matrix by a power of two. The inverse of a larger one than this would be
/// subnormal, and so 0 where the caller flushes those to zero.
inline constexpr double max_scale = 1 / f64_min;

/// Householder's reduction leaves a column alone if the squares that it would clear sum to less.
/// With the largest element near 1, that is far under rounding and far above underflow.
inline constexpr double negligible_squares = 1e-200;

}  // namespace gradkern::detail::spd
