// Draws fields of 3 x 3 tensors.
#pragma once

#include <string>
#include <vector>

#include "riemann/common.hpp"

namespace riemann {

/// A PNG with a column for each field [X, Y, Z, 3, 3], and a row for a slice across each axis.
/// Red, green and blue are the main eigenvector's parts along the axes, and brightness is how far
/// the square root of its eigenvalue stands above the smallest one's.
void write_picture(const std::string& path, const std::vector<const tensor*>& fields);

}  // namespace riemann
