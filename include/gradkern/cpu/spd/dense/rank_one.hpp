// The spectrum of diag(d) + z zᵀ, for distinct d and no negligible z.
//
//   find the roots of the secular equation, eight at a time on the lanes
//   find the ẑ for which those roots are exact
//   the vector of root λ is ẑ / (d - λ), normalised
//
// With ẑ in place of z, the vectors are orthogonal however close the roots are (Gu and Eisenstat,
// "A divide-and-conquer algorithm for the symmetric tridiagonal eigenproblem", 1995).
#pragma once

#include <algorithm>

#include "gradkern/cpu/spd/dense/threads.hpp"
#include "gradkern/cpu/spd/pack.hpp"
#include "gradkern/spd/linalg/lanes.hpp"
#include "gradkern/spd/linalg/secular.hpp"

namespace gradkern::detail::spd {

/// Every array has `size` numbers.
template <class Arch>
struct rank_one_update {
  using real = pack<Arch>;
  static constexpr index_t lanes = lanes_of<real>;

  index_t size;
  const double* poles;    ///< d, ascending
  const double* weights;  ///< z²
  double* origins;        ///< each root is an origin plus an offset
  double* offsets;

  void find_roots(const dense_threads& threads) const {
    double total = 0;
    for (index_t j = 0; j < size; ++j) total += weights[j];
    threads.share(size, lanes, 32 * size * size, [&](interval roots, const dense_threads&) {
      for (index_t first = roots.begin; first < roots.end; first += lanes)
        solve_group(first, total);
    });
  }

  /// Replaces the magnitudes of `z` with those of ẑ. `d` has the poles in the order of `z`.
  void correct(const dense_threads& threads, const double* d, double* z) const {
    threads.share(size, lanes, 8 * size * size, [&](interval rows, const dense_threads&) {
      for (index_t first = rows.begin; first < rows.end; first += lanes) {
        // Löwner's formula. The roots and the poles interlace, so no partial product leaves range.
        const real pole = gather(d, first);
        real square = 1.0;
        for (index_t i = 0; i < size; ++i) {
          const real gap = pole - poles[i];
          square *= ((pole - origins[i]) - offsets[i]) / select(gap == 0.0, -1.0, gap);
        }
        const real magnitude = sqrt(square);
        scatter(z, first, select(gather(z, first) < 0.0, -magnitude, magnitude));
      }
    });
  }

  /// Finds the factor that normalises each root's vector, and multiplies two rows by the vectors:
  /// `products` = Uᵀ `rows`.
  void normalise(const dense_threads& threads, const double* d, const double* z, double* factors,
                 const matrix<double>& rows, const matrix<double>& products) const {
    threads.share(size, lanes, 8 * size * size, [&](interval roots, const dense_threads&) {
      for (index_t first = roots.begin; first < roots.end; first += lanes) {
        const real origin = gather(origins, first);
        const real offset = gather(offsets, first);
        real squares = 0.0;
        real along[2]{0.0, 0.0};
        for (index_t j = 0; j < size; ++j) {
          const real element = z[j] / ((d[j] - origin) - offset);
          squares = fma(element, element, squares);
          GRADKERN_UNROLL (k, 2) along[k] = fma(element, rows(j, k), along[k]);
        }
        const real factor = 1.0 / sqrt(squares);
        scatter(factors, first, factor);
        GRADKERN_UNROLL (k, 2) scatter(&products(0, k), first, factor * along[k]);
      }
    });
  }

  /// Writes the vectors, with their elements in the order of `d` and ẑ.
  void find_vectors(const dense_threads& threads, const double* d, const double* z,
                    const double* factors, const matrix<double>& u) const {
    threads.share(size, lanes, 8 * size * size, [&](interval roots, const dense_threads&) {
      for (index_t i = roots.begin; i < roots.end; ++i) {
        const real origin = origins[i];
        const real offset = offsets[i];
        const real factor = factors[i];
        for (index_t j = 0; j < size; j += lanes)
          scatter(&u(0, i), j, factor * gather(z, j) / ((gather(d, j) - origin) - offset));
      }
    });
  }

 private:
  /// The numbers from `first` on. Lanes past the end repeat the last.
  GRADKERN_INLINE real gather(const double* from, index_t first) const {
    first = std::min(first, size - 1);
    return real::load(from + first, size - first);
  }

  GRADKERN_INLINE void scatter(double* to, index_t first, const real& group) const {
    group.store(to + first, size - first);
  }

  void solve_group(index_t first, double total_weight) const {
    const real left = gather(poles, first);
    const real right = gather(poles, first + 1);
    const auto is_last = left == right;
    const secular_interval<real> around{
        left, right, select(is_last, 2 * total_weight, right - left), gather(weights, first),
        select(is_last, 0.0, gather(weights, first + 1))};
    const auto others = [&](const real& origin, const real& offset) GRADKERN_INLINE {
      pole_sums<real> sums;
      const index_t own_end = std::min(first + lanes + 1, size);
      for (index_t j = 0; j < first; ++j) sums.add(weights[j], (poles[j] - origin) - offset);
      for (index_t j = size - 1; j >= own_end; --j)
        sums.add(weights[j], (poles[j] - origin) - offset);
      for (index_t j = first; j < own_end; ++j) {
        const real pole = poles[j];
        sums.add(select(pole == left || pole == right, 0.0, weights[j]), (pole - origin) - offset);
      }
      return sums;
    };
    const secular_root<real> root = solve_secular(around, others);
    scatter(origins, first, root.origin);
    scatter(offsets, first, root.offset);
  }
};

}  // namespace gradkern::detail::spd
