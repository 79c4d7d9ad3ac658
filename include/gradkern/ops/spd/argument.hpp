// Describes one input of a formula: where it lies, what it must be, and how it is prepared.
//
// A call fills this in. The code that acts on it is in spd/arguments/.
#pragma once

#include <cstddef>
#include <optional>

#include "gradkern/core/host_device.hpp"
#include "gradkern/ops/spd/array.hpp"

namespace gradkern::detail::spd {

inline constexpr std::size_t max_inputs = 4;
inline constexpr std::size_t max_outputs = 3;

/// What a formula wants of an argument. Those from `spectrum` on need a decomposition.
enum class preparation {
  dense,          ///< every element, as given
  gradient,       ///< (A + Aᵀ) / 2
  symmetric,      ///< the lower triangle, mirrored
  base,           ///< the matrix, a factor and its inverse
  pivots,         ///< the matrix, and the diagonal of its Cholesky factor
  log_cholesky,   ///< that factor, with the logarithms of its diagonal
  spectrum,       ///< its values and vectors
  floor_test,     ///< the same, but its diagonal and I stand in if no value is under the floor
  spectral_base,  ///< a base whose factor is U Λ^½
  root,           ///< X^½
  inverse_root,   ///< X^-½
  logarithm,      ///< logm(X)
};

/// What an argument must be, or else its entry is bad. Under a floor, finite is enough.
enum class domain { unchecked, finite, semidefinite, definite };

/// Where the floor of the eigenvalues comes from.
enum class floor_rule {
  none,
  absolute,              ///< the caller's `eps`
  relative,              ///< the default floor
  relative_if_singular,  ///< the same, but none for a positive definite matrix
};

/// An `eps`, in a form that device code can read.
struct eigenvalue_floor {
  eigenvalue_floor() = default;
  eigenvalue_floor(std::optional<double> eps, floor_rule otherwise = floor_rule::none)
      : rule(eps ? floor_rule::absolute : otherwise), value(eps.value_or(0)) {}

  GRADKERN_HOST_DEVICE bool present() const { return rule != floor_rule::none; }
  GRADKERN_HOST_DEVICE bool is_relative() const { return rule >= floor_rule::relative; }

  floor_rule rule = floor_rule::none;
  double value = 0;
};

/// The columns of `prepared::levels`.
inline constexpr index_t level_columns = 3;

/// `Array` is `array` on the host, and `batch_array` in a kernel.
template <class Array>
struct basic_argument {
  Array source{};
  preparation wanted = preparation::dense;
  domain allowed = domain::unchecked;
  // NOLINTNEXTLINE(readability-redundant-member-init)
  eigenvalue_floor floor{};
  bool symmetrized = false;  ///< whether a symmetric matrix is read from both triangles
  /// Where the caller gave a spectrum, its values, or all the `levels` that a forward call kept.
  /// `source` then holds its vectors.
  Array given_values{};

  /// Whether preparing it takes its spectrum.
  GRADKERN_HOST_DEVICE bool decomposed() const {
    return wanted >= preparation::spectrum || floor.present();
  }
  /// Whether the formula works from the spectrum alone.
  GRADKERN_HOST_DEVICE bool is_spectral() const {
    return wanted == preparation::spectrum || wanted == preparation::floor_test;
  }
  GRADKERN_HOST_DEVICE bool is_base() const {
    return wanted == preparation::base || wanted == preparation::spectral_base;
  }
  /// The size of its `prepared` form, in columns of `source.rows` numbers.
  GRADKERN_HOST_DEVICE index_t columns() const {
    return source.cols * (is_base() ? 3 : 1) + (wanted == preparation::pivots ? 1 : 0) +
           (decomposed() ? source.cols + level_columns : 0);
  }
};

using argument = basic_argument<array>;

/// The length of a tangent vector of n x n matrices: the elements of one triangle.
GRADKERN_HOST_DEVICE inline index_t triangle_size(index_t n) {
  return n * (n + 1) / 2;
}

}  // namespace gradkern::detail::spd
