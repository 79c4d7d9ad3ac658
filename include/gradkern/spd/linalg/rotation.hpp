// What the CPU's and the GPU's Jacobi eigensolvers have in common.
#pragma once

#include "gradkern/core/host_device.hpp"

namespace gradkern::detail::spd {

/// Jacobi converges quadratically, so a matrix that takes this many sweeps counts as a failure.
inline constexpr int max_jacobi_sweeps = 60;

/// Rotates a pair of elements by an angle θ, given sin θ and tan(θ / 2). Each is changed by a
/// correction (Rutishauser's form), so that the many small rotations of late sweeps add no
/// rounding.
template <class Element>
GRADKERN_HOST_DEVICE void rotate_pair(Element& first, Element& second, double sin,
                                      double half_tan) {
  const double left = first;
  const double right = second;
  first = left - sin * (right + half_tan * left);
  second = right + sin * (left - half_tan * right);
}

}  // namespace gradkern::detail::spd
