// Winograd's matrices in the form that takes the fewest instructions.
#pragma once

#include <algorithm>
#include <cstddef>

#include "gradkern/cpu/conv/winograd/matrices.hpp"
#include "gradkern/cpu/simd.hpp"

namespace gradkern::detail {

/// A matrix that is known at compile time, so that its zeros and ones need no multiply.
template <class S, int Rows, int Columns>
struct constant_matrix {
  constexpr void set(int row, int column, double value) {
    entries[row][column] = static_cast<S>(value);
    if (entries[row][first[row]] == 0 || value == 1) first[row] = column;
  }

  template <class Batch>
  GRADKERN_INLINE void apply(const Batch (&x)[Columns], Batch (&y)[Rows]) const {
    GRADKERN_UNROLL (i, Rows) {
      const S leading = entries[i][first[i]];
      y[i] = leading == 1 ? x[first[i]] : Batch(leading) * x[first[i]];
      GRADKERN_UNROLL (j, Columns) {
        const S factor = entries[i][j];
        if (j == first[i] || factor == 0) continue;
        y[i] = factor == 1    ? y[i] + x[j]
               : factor == -1 ? y[i] - x[j]
                              : xsimd::fma(Batch(factor), x[j], y[i]);
      }
    }
  }

  S entries[Rows][Columns] = {};
  int first[Rows] = {};  // the column from which a row's sum starts: that of a 1, if there is one
};

/// A matrix as the product of two sparser ones. The points a and -a share the even and the odd part
/// of their polynomials, so one factor takes those parts, and the other is a butterfly on each pair
/// of points. That brings F(4, 3)'s transforms of the data from 16 instructions to 12.
template <class S, winograd_matrix Matrix, int Rows, int Columns>
class sparse_factors {
  static constexpr bool from_points = reads_points(Matrix);
  static constexpr int points = from_points ? Columns : Rows;
  static constexpr int cells = from_points ? Rows : Columns;

 public:
  constexpr sparse_factors() {
    // A point without its partner gives a and -a different divisors in G.
    const bool has_divisors =
        Matrix == winograd_matrix::weight || Matrix == winograd_matrix::weight_gradient;
    const int paired_end = points % 2 == 0 ? points : has_divisors ? 2 : points - 1;
    add_single(0);
    if (points > 1) add_single(1);
    for (int point = 2; point < paired_end; point += 2) add_pair(point);
    for (int point = std::max(paired_end, 2); point < points; ++point) add_single(point);
  }

  template <class Batch>
  GRADKERN_INLINE void apply(const Batch (&x)[Columns], Batch (&y)[Rows]) const {
    Batch between[points];
    if constexpr (from_points) {
      butterflies_.apply(x, between);
      parts_.apply(between, y);
    } else {
      parts_.apply(x, between);
      butterflies_.apply(between, y);
    }
  }

 private:
  static constexpr double entry(int point, int cell) {
    return winograd_entry(Matrix, Rows, Columns,
                          static_cast<std::size_t>(from_points ? cell : point),
                          static_cast<std::size_t>(from_points ? point : cell));
  }
  constexpr void set_part(int point, int cell, double value) {
    from_points ? parts_.set(cell, point, value) : parts_.set(point, cell, value);
  }

  constexpr void add_single(int point) {
    butterflies_.set(point, point, 1);
    for (int cell = 0; cell < cells; ++cell) set_part(point, cell, entry(point, cell));
  }

  constexpr void add_pair(int point) {
    const auto odd = [&](int cell) { return (entry(point, cell) - entry(point + 1, cell)) / 2; };
    // A butterfly that comes last takes a factor out of the odd part at no cost.
    double factor = 1;
    for (int cell = 0; cell < cells && !from_points; ++cell) {
      if (odd(cell) != 0) factor = odd(cell);
    }
    for (int cell = 0; cell < cells; ++cell) {
      set_part(point, cell, entry(point, cell) - odd(cell));
      set_part(point + 1, cell, odd(cell) / factor);
    }
    for (int row = point; row <= point + 1; ++row) {
      butterflies_.set(row, point, 1);
      butterflies_.set(row, point + 1, row == point ? factor : -factor);
    }
  }

  constant_matrix<S, Rows, Columns> parts_;
  constant_matrix<S, points, points> butterflies_;
};

}  // namespace gradkern::detail
