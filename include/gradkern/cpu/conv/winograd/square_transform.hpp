// The transform of a whole plane in one pass, for the largest tile of three taps.
//
// With 32 registers, most of a plane stays in them between the two axes. That saves a third of the
// loads and stores of two passes of `line_transform`, and gives the same bits.
#pragma once

#include "gradkern/cpu/conv/winograd/cube.hpp"
#include "gradkern/cpu/conv/winograd/line_transform.hpp"

namespace gradkern::detail {

template <class S, class Arch, winograd_matrix Matrix>
class square_transform {
  using io = simd<S, Arch>;
  using batch = typename io::batch;

 public:
  static constexpr bool exists = arch_traits<Arch>::registers >= 32 &&
                                 (reads_cells(Matrix) || Matrix == winograd_matrix::output);
  static constexpr int rows = Matrix == winograd_matrix::output ? max_tile : max_points;
  static constexpr int columns = Matrix == winograd_matrix::output_gradient ? max_tile : max_points;

  /// The arguments are those of `plane_transform`.
  static void run(const cube<const S> from, const cube<S> to, index_t planes, S* peaks) {
    using line = line_transform<S, Arch, Matrix, rows, columns>;
    for (index_t i = 0; i < planes; ++i) {
      batch between[rows][columns];
      batch peak(S{});
      GRADKERN_UNROLL (h, columns) {
        const S* in = in_register(from.at(0, h, i));
        batch cells[columns];
        batch points[rows];
        GRADKERN_UNROLL (d, columns) cells[d] = in_register(io::load(in + d * from.strides[0]));
        line::matrix.apply(cells, points);
        GRADKERN_UNROLL (d, rows) between[d][h] = points[d];
        peak = larger(peak, line::peak_of(cells, points));
      }
      if constexpr (reads_cells(Matrix)) io::store(peaks + to.offset(0, 0, i), peak);
      GRADKERN_UNROLL (d, rows) {
        S* out = in_register(to.at(d, 0, i));
        batch results[rows];
        line::matrix.apply(between[d], results);
        GRADKERN_UNROLL (h, rows) io::store(out + h * to.strides[1], results[h]);
      }
    }
  }
};

}  // namespace gradkern::detail
