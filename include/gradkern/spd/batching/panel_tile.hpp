// The work that pairwise distances in a flat metric hand to a back end's kernel.
#pragma once

#include "gradkern/core/integer.hpp"

namespace gradkern::detail::spd {

/// A *panel* holds the coordinates of this many matrices, interleaved.
inline constexpr index_t panel_width = 8;

/// The pairs between one panel and two others, over `depth` coordinates:
///
///   sums[i * pitch + c * panel_width + j] += weight * Σ (rows[k][i] - cols[c][k][j])²
struct panel_tile {
  const double* rows;
  const double* cols[2];
  index_t depth;
  double weight;
  double* sums;
  index_t pitch;
};

}  // namespace gradkern::detail::spd
