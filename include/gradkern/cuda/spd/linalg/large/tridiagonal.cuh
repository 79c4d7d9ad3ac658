// What the two halves of the large eigensolver hand to each other.
#pragma once

#include "gradkern/cuda/spd/linalg/shared_arena.cuh"

namespace gradkern::detail::spd::device {

/// A symmetric tridiagonal matrix T.
struct tridiagonal {
  real* diagonal;
  real* subdiagonal;  ///< element k is T(k + 1, k), and the last is 0
};

/// The solver's squares, but for the one that holds the reflectors.
using spare_squares = group_matrix[large_squares - 1];

}  // namespace gradkern::detail::spd::device
