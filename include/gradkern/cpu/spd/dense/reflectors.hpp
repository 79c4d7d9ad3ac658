// Applies the reflectors of a reduction to the eigenvectors of its tridiagonal matrix.
//
//   for each panel of reflectors: find the Y for which their product is I - Y Vᵀ
//   for each panel, from the last: Z -= Y (Vᵀ Z)
//
// This is the WY form of Bischof and Van Loan (1987). Each thread takes its own columns of Z
// through all the panels.
#pragma once

#include <algorithm>

#include "gradkern/cpu/spd/dense/product.hpp"
#include "gradkern/spd/batching/arena.hpp"

namespace gradkern::detail::spd {

template <class Arch>
class dense_reflectors {
  using loops = column_loops<Arch>;
  using product = dense_product<Arch>;

 public:
  // A wider panel makes deeper products, but its Y costs more. Both widths are whole tiles.
  dense_reflectors(arena& memory, index_t n)
      : width_(n < 384 ? 24 : 48), along_{memory.take<double>(width_, n), width_, n} {}

  /// Z = H₀ H₁ ... Z, for Hₖ = I - τₖ vₖ vₖᵀ with vₖ under the diagonal of `v`. `y` is scratch of
  /// the shape of `v`.
  void apply(const dense_threads& threads, const matrix<double>& v, const double* taus,
             const matrix<double>& y, const matrix<double>& z) const {
    const index_t panels = ceil_div(v.cols, width_);
    const index_t tasks = threads.tasks_for(v.size() * width_, panels);
    threads.for_each(tasks, [&](index_t task, const dense_threads& own) {
      for (index_t panel = task; panel < panels; panel += tasks)
        find_y(own, v, taus, y, piece(panel, width_, v.cols));
    });
    threads.share(z.cols, 8, z.size() * z.rows, [&](interval cols, const dense_threads& own) {
      for (index_t panel = panels - 1; panel >= 0; --panel) {
        const interval reflectors = piece(panel, width_, v.cols);
        const interval rows{reflectors.begin, z.rows};
        const matrix<double> along = block(along_, {0, reflectors.size()}, cols);
        product::multiply(own, along, block(v, rows, reflectors).transposed(),
                          block(z, rows, cols));
        product::subtract(own, block(z, rows, cols), block(y, rows, reflectors), along);
      }
    });
  }

 private:
  /// yⱼ = τⱼ (vⱼ - Σ yₖ vₖᵀvⱼ), over the panel's k < j.
  void find_y(const dense_threads& threads, const matrix<double>& v, const double* taus,
              const matrix<double>& y, interval panel) const {
    const interval rows{panel.begin, v.rows};
    const matrix<double> own_v = block(v, rows, panel);
    const matrix<double> own_y = block(y, rows, panel);
    const matrix<double> dots = block(along_, {0, panel.size()}, panel);
    for (index_t j = 0; j < own_v.cols; ++j) std::fill_n(&own_v(0, j), j + 1, 0.0);
    product::multiply(threads, dots, own_v.transposed(), own_v, triangle::lower);
    for (index_t j = 0; j < own_v.cols; ++j) {
      loops::copy(&own_y(0, j), &own_v(0, j), own_v.rows);
      loops::eliminate(&own_y(0, j), columns_of(own_y, {0, j}), block(dots, {j, j + 1}, {0, j}),
                       taus[panel.begin + j]);
    }
  }

  index_t width_;
  matrix<double> along_;  // Vᵀ V of each panel, and then Vᵀ Z
};

}  // namespace gradkern::detail::spd
