// The spectra of several symmetric matrices, one on each lane.
//
//   scale each matrix by a power of two, and reduce it to a tridiagonal T = Zᵀ A Z
//   diagonalise T by the QR algorithm, and rotate the columns of Z alike
//   sort each lane's eigenvalues
#pragma once

#include <algorithm>
#include <array>

#include "gradkern/cpu/spd/lanes/householder.hpp"
#include "gradkern/cpu/spd/lanes/qr.hpp"
#include "gradkern/spd/linalg/lanes.hpp"

namespace gradkern::detail::spd {

template <class Pack>
class lane_eigensolver {
  using real = Pack;
  using mask = typename real::mask;

 public:
  static index_t memory_size(index_t n) { return 2 * n + lane_qr<Pack>::memory_size(n); }

  /// Returns the lanes that converged. Those outside `finite` are solved as zeros.
  static mask solve(const matrix<real>& x, const mask& finite, const matrix<real>& values,
                    const matrix<real>& vectors, bool with_vectors, real* memory) {
    const index_t n = x.rows;
    lane_qr<Pack> qr(n, with_vectors, memory + 2 * n);
    const real scale = copy_scaled(vectors, x, finite);
    const lane_householder<real> reflectors(vectors, memory);
    reflectors.reduce(qr.diagonal(), qr.subdiagonal());
    if (with_vectors) {
      reflectors.form_q();
      assign(qr.vectors(), vectors);
    }
    const mask converged = qr.iterate(tridiagonal_norm(qr.diagonal(), qr.subdiagonal(), n));
    sort(qr, scale, values, vectors, with_vectors);
    return converged;
  }

 private:
  /// Copies what the reduction reads of x, and returns the power of two that it was divided by.
  static real copy_scaled(const matrix<real> to, const matrix<real> x, const mask& finite) {
    real largest = f64_min;
    for (index_t j = 0; j < x.cols; ++j) {
      for (index_t i = j; i < x.rows; ++i) largest = max(largest, abs(x(i, j)));
    }
    const real scale = binade(min(largest, max_scale));
    const real inverse = 1.0 / scale;
    for (index_t j = 0; j < x.cols; ++j) {
      for (index_t i = std::max<index_t>(j - 1, 0); i < x.rows; ++i)
        to(i, j) = select(finite, x(i, j) * inverse, 0.0);
    }
    return scale;
  }

  /// Sorts without branches: each eigenvalue's place is the number of those that come before it.
  static void sort(const lane_qr<Pack>& qr, const real& scale, const matrix<real> values,
                   const matrix<real> vectors, bool with_vectors) {
    constexpr std::size_t lanes = lanes_of<real>;
    const real* d = qr.diagonal();
    const matrix<real> z = qr.vectors();
    const index_t n = z.rows;
    for (index_t j = 0; j < n; ++j) {
      real before = 0.0;
      for (index_t i = 0; i < j; ++i) before += select(d[i] <= d[j], 1.0, 0.0);
      for (index_t i = j + 1; i < n; ++i) before += select(d[i] < d[j], 1.0, 0.0);
      const real value = fma(d[j], scale, 0.0);  // adding 0 turns -0 into 0
      if (n <= max_n_for_blends) {
        for (index_t place = 0; place < n; ++place) {
          const mask here = before == static_cast<double>(place);
          values[place] = select(here, value, values[place]);
          for (index_t i = 0; i < n; ++i)
            vectors(i, place) = select(here, z(i, j), vectors(i, place));
        }
        continue;
      }
      std::array<double*, lanes> columns{};
      unroll<lanes>([&](auto lane) GRADKERN_INLINE {
        const auto place = static_cast<index_t>(lane_of(before, lane));
        lane_of(values[place], lane) = lane_of(value, lane);
        columns[lane] = &lane_of(vectors(0, place), lane);
      });
      const real* from = &z(0, j);
      for (index_t i = 0; with_vectors && i < n; ++i, from += z.row_stride) {
        unroll<lanes>([&](auto lane) GRADKERN_INLINE {
          columns[lane][i * index_t{lanes}] = lane_of(*from, lane);
        });
      }
    }
  }

  /// Up to this size, a blend into every place costs less than a store for each lane.
  static constexpr index_t max_n_for_blends = 4;
};

}  // namespace gradkern::detail::spd
