// The way from the sums of a walk, in registers, to totals in f64 for each line.
#pragma once

#include <algorithm>
#include <utility>

#include "gradkern/cpu/norm/sheet.hpp"

namespace gradkern::detail::norms {

/// Two totals for each line, in arrays that are padded to whole vectors. Forwards they are the mean
/// and the sum of squared deviations. Backwards they are the sums of dz and of dz (x - center).
struct line_totals {
  double* first;
  double* second;

  line_totals from(index_t line) const { return {first + line, second + line}; }
};

/// Joins the moments of `fresh` cells to those of `known` others (Chan, Golub and LeVeque, 1979).
class moments_merger {
 public:
  moments_merger(index_t known, index_t fresh)
      : share_(known == 0 ? 1 : static_cast<double>(fresh) / static_cast<double>(known + fresh)),
        cross_(share_ * static_cast<double>(known)) {}

  GRADKERN_INLINE void operator()(double& mean, double& squares, double fresh_mean,
                                  double fresh_squares) const {
    const double gap = fresh_mean - mean;
    mean += gap * share_;
    squares += fresh_squares + gap * (gap * cross_);
  }

 private:
  double share_, cross_;
};

/// Sums of a and of a b. Each has two accumulators that take turns, to hide the adder's latency.
template <class Batch>
class running_sums {
 public:
  /// With a `width`, only the first lanes count.
  template <class... Width>
  GRADKERN_INLINE void add(Batch a, Batch b, Width... width) {
    if constexpr (sizeof...(Width) > 0) a = keep_first(a, width..., zero());
    plain_[0] = std::exchange(plain_[1], plain_[0] + a);
    products_[0] = std::exchange(products_[1], fma(a, b, products_[0]));
  }

  GRADKERN_INLINE Batch plain() const { return plain_[0] + plain_[1]; }
  GRADKERN_INLINE Batch products() const { return products_[0] + products_[1]; }

 private:
  static Batch zero() { return Batch(typename Batch::value_type{}); }

  Batch plain_[2]{zero(), zero()};
  Batch products_[2]{zero(), zero()};
};

/// Collects the sums of a band's walks, and adds them to its totals when the last has come.
///
/// A walk along a row leaves its sum spread over the lanes. Those of a whole band are folded
/// together, which takes a quarter of the shuffles, and the rest is then vector work as it is for
/// columns.
template <class S, class Arch>
class band_sums {
  using io = simd<S, Arch>;
  using batch = typename io::batch;
  using walk = line_walk<S, Arch>;
  static constexpr int lanes = io::lanes;

 public:
  GRADKERN_INLINE void add_sums(const walk& w, const running_sums<batch>& sums,
                                line_totals totals) {
    keep(w, sums);
    if (w.ends_band()) flush_sums(w.along_row(), w.band(), totals);
  }

  /// `sums` are of deviations from `shift`, and `totals` cover `known` cells before the sheet.
  GRADKERN_INLINE void add_moments(const walk& w, const running_sums<batch>& sums, batch shift,
                                   index_t known, line_totals totals) {
    keep(w, sums);
    io::store(shifts_ + (w.line() & (lanes - 1)), shift);
    if (w.ends_band()) flush_moments(w.along_row(), w.band(), known + w.done(), w.length(), totals);
  }

 private:
  GRADKERN_INLINE void keep(const walk& w, const running_sums<batch>& sums) {
    sums_[0][w.line() & (lanes - 1)] = sums.plain();
    sums_[1][w.line() & (lanes - 1)] = sums.products();
  }

  [[gnu::noinline]] void flush_sums(bool of_rows, interval band, line_totals totals) {
    flush(of_rows, band, totals,
          [](int, double& first, double& second, double sum, double products) GRADKERN_INLINE {
            first += sum;
            second += products;
          });
  }

  [[gnu::noinline]] void flush_moments(bool of_rows, interval band, index_t known, index_t fresh,
                                       line_totals totals) {
    const moments_merger merge(known, fresh);
    const double per_cell = 1 / static_cast<double>(fresh);
    flush(
        of_rows, band, totals,
        [&](int lane, double& mean, double& squares, double sum, double products) GRADKERN_INLINE {
          merge(mean, squares, shifts_[lane] + sum * per_cell, products - sum * (sum * per_cell));
        });
  }

  /// Calls `join(lane, first total, second total, first sum, second sum)` for each line of a band.
  template <class Join>
  GRADKERN_INLINE void flush(bool of_rows, interval band, line_totals totals, const Join& join) {
    const line_totals own = totals.from(band.begin);
    if (of_rows && band.size() < lanes) {
      for (int i = 0; i < band.size(); ++i) {
        join(i, own.first[i], own.second[i], sum_lanes(sums_[0][i]), sum_lanes(sums_[1][i]));
      }
      return;
    }
    // On local arrays of a known length, the compiler makes vectors of the loop below.
    S sums[2][lanes];
    double wide[2][lanes];
    GRADKERN_UNROLL (k, 2) io::store(sums[k], of_rows ? sum_each<lanes>(sums_[k]) : sums_[k][0]);
    std::copy_n(own.first, lanes, wide[0]);
    std::copy_n(own.second, lanes, wide[1]);
    for (int i = 0; i < lanes; ++i) join(i, wide[0][i], wide[1][i], sums[0][i], sums[1][i]);
    std::copy_n(wide[0], lanes, own.first);
    std::copy_n(wide[1], lanes, own.second);
  }

  batch sums_[2][lanes];
  S shifts_[2 * lanes];  // a row's walk stores its shift in every lane, from its own on
};

}  // namespace gradkern::detail::norms
