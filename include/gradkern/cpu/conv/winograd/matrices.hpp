// Winograd's matrices, built from the interpolation points.
//
// F(tile, taps) gives `tile` outputs of a correlation with `tile + taps - 1` multiplies:
//
//     y = A' ((G w) . (B' x))            dw = G' ((A dy) . (B' x))
#pragma once

#include <array>
#include <cstddef>

namespace gradkern::detail {

inline constexpr int max_points = 6;
inline constexpr int max_tile = 4;

/// Point 0 is infinity, and these follow. They lose less to rounding than the usual 0, 1, 2 and
/// their negatives. A shorter algorithm takes the first few, so its A is the top of a longer
/// one's, and the products of both can be added before one output transform.
inline constexpr std::array<double, max_points> winograd_points{0, 0, 0.625, -0.625, 1.5, -1.5};

enum class winograd_matrix {
  input,            // B': points x points
  weight,           // G:  points x taps
  output,           // A': tile x points
  output_gradient,  // A:  points x tile
  weight_gradient,  // G': taps x points
};

/// Whether the matrix takes values out of the transformed domain.
constexpr bool reads_points(winograd_matrix matrix) {
  return matrix == winograd_matrix::output || matrix == winograd_matrix::weight_gradient;
}

/// Whether the matrix reads the cells of a tensor, which may lie in the padding.
constexpr bool reads_cells(winograd_matrix matrix) {
  return matrix == winograd_matrix::input || matrix == winograd_matrix::output_gradient;
}

/// A: what a polynomial's coefficient `power`, of `size`, adds to its value at `point`.
constexpr double evaluation(std::size_t point, std::size_t power, std::size_t size) {
  if (point == 0) return power + 1 == size ? 1 : 0;
  double value = 1;
  for (std::size_t i = 0; i < power; ++i) value *= winograd_points[point];
  return value;
}

/// B': the coefficients of the monic polynomial that vanishes at every other finite point.
constexpr std::array<double, max_points> vanishing(std::size_t point, std::size_t points) {
  std::array<double, max_points> polynomial{1};
  for (std::size_t other = 1; other < points; ++other) {
    if (other == point) continue;
    for (std::size_t i = max_points; i-- > 0;) {
      polynomial[i] = (i > 0 ? polynomial[i - 1] : 0) - winograd_points[other] * polynomial[i];
    }
  }
  return polynomial;
}

/// G: evaluation, with the divisor that turns `vanishing` into Lagrange's basis.
constexpr double scaled_evaluation(std::size_t point, std::size_t power, std::size_t size,
                                   std::size_t points) {
  double divisor = 1;
  for (std::size_t other = 1; other < points && point > 0; ++other) {
    if (other != point) divisor *= winograd_points[point] - winograd_points[other];
  }
  return evaluation(point, power, size) / divisor;
}

constexpr double winograd_entry(winograd_matrix matrix, std::size_t rows, std::size_t columns,
                                std::size_t row, std::size_t column) {
  switch (matrix) {
    case winograd_matrix::input:
      return vanishing(row, rows)[column];
    case winograd_matrix::weight:
      return scaled_evaluation(row, column, columns, rows);
    case winograd_matrix::output:
      return evaluation(column, row, rows);
    case winograd_matrix::output_gradient:
      return evaluation(row, column, columns);
    case winograd_matrix::weight_gradient:
      return scaled_evaluation(column, row, rows, columns);
  }
  return 0;
}

/// Whether some F(tile, taps) with a tile of 2 or more has this matrix in this size.
constexpr bool winograd_has(winograd_matrix matrix, int rows, int columns) {
  switch (matrix) {
    case winograd_matrix::input:
      return rows == columns && rows > 1;
    case winograd_matrix::weight:
      return columns < rows && rows - columns < max_tile;
    case winograd_matrix::output:
      return 1 < rows && rows <= columns && rows <= max_tile;
    case winograd_matrix::output_gradient:
      return winograd_has(winograd_matrix::output, columns, rows);
    case winograd_matrix::weight_gradient:
      return winograd_has(winograd_matrix::weight, columns, rows);
  }
  return false;
}

}  // namespace gradkern::detail
