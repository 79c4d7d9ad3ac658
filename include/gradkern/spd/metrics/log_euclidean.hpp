// The log-Euclidean metric, which is flat in the coordinates logm X (Arsigny, Fillard, Pennec and
// Ayache, "Geometric means in a novel vector space structure on symmetric positive-definite
// matrices", 2007).
//
// In the eigenbasis, the derivative of expm weighs each element by a divided difference of exp, and
// its second derivative by second divided differences. So both hold at ties.
#pragma once

#include "gradkern/spd/linalg/eigensystem.hpp"
#include "gradkern/spd/metrics/flat.hpp"

namespace gradkern::detail::spd {

template <class E>
class logarithm_chart {
  using real = real_of<E>;
  using square = matrix<real>;

 public:
  GRADKERN_HOST_DEVICE logarithm_chart(E& e, const square& c)
      : e_(e), vectors_(e.temporary(c.rows, c.rows)), logs_(e.temporary(c.rows, 1)) {
    e.decompose(c, logs_, vectors_);
    if (c.rows > 1) resolve_graded(c);
  }
  GRADKERN_HOST_DEVICE logarithm_chart(E& e, const prepared<real>& x)
      : e_(e), vectors_(x.vectors), logs_(each(e, x.values, [](real l) { return log(l); })) {}

  GRADKERN_HOST_DEVICE square point() const {
    return compose(e_, vectors_, logs_, [](real l) { return exp(l); });
  }

  GRADKERN_HOST_DEVICE square derivative(const square& h) const { return weighted(h, false); }
  GRADKERN_HOST_DEVICE square inverse_derivative(const square& v) const {
    return weighted(v, true);
  }
  GRADKERN_HOST_DEVICE square gradient(const square& g) const { return derivative(g); }
  GRADKERN_HOST_DEVICE square inverse_gradient(const square& g) const {
    return inverse_derivative(g);
  }

  GRADKERN_HOST_DEVICE square second_gradient(const square& h, const square& g) const {
    const index_t n = logs_.rows;
    const auto sums = e_.temporary(n, n);
    {
      const temporaries scope(e_);
      const auto u = rotated(h);
      const auto v = rotated(g);
      const auto slopes =
          fill_symmetric(e_.temporary(n, n), [&](index_t i, index_t j) { return slope(i, j); });
      fill_symmetric(sums, [&](index_t i, index_t j) {
        real sum(0.0);
        for (index_t k = 0; k < n; ++k) {
          const index_t middle = k < j ? j : (k > i ? i : k);
          sum += second_difference(slopes, k < j ? k : j, middle, k > i ? k : i) *
                 (u(k, i) * v(k, j) + v(k, i) * u(k, j));
        }
        return sum;
      });
    }
    return congruence(e_, vectors_, sums);
  }

  /// The dtype's rounding in each eigenvalue, and f64's in each logarithm and in the decomposition.
  GRADKERN_HOST_DEVICE static real rounding_level(const prepared<real>& a, double epsilon) {
    const auto n = static_cast<double>(a.full.rows);
    return n * epsilon + 4 * f64_epsilon * (n * (1.0 + sqrt(dot(a.full, a.full))) + condition(a));
  }

 private:
  /// For channels in mixed units, expm(C) needs the tiny components of the eigenvectors, which the
  /// decomposition of C loses. Products keep them. So this finds expm(C) by Taylor's series and
  /// squaring, and takes the spectrum from that matrix, which is graded.
  GRADKERN_HOST_DEVICE void resolve_graded(const square& c) const {
    constexpr int squarings = 11;
    constexpr double shrink = 1.0 / (1 << squarings);
    const index_t n = c.rows;
    const real top = logs_[n - 1];
    const real spread = top - logs_[0];
    auto graded = exp(-spread) < real(graded_ratio) && shrink * spread < real(0.25);
    if (!any(graded)) return;
    const temporaries scope(e_);
    const auto unit = [](index_t i, index_t j) { return real(i == j ? 1.0 : 0.0); };
    const auto step = fill(e_.temporary(n, n), [&](index_t i, index_t j) {
      return shrink * (c(i, j) - top * unit(i, j));
    });
    const auto x = fill(e_.temporary(n, n), unit);
    const auto spare = e_.temporary(n, n);
    for (int k = 12; k > 0; --k) {
      multiply_symmetric(e_, spare, step, x);
      fill(x, [&](index_t i, index_t j) { return unit(i, j) + (1.0 / k) * spare(i, j); });
    }
    for (int k = 0; k < squarings; ++k) assign(x, multiply_symmetric(e_, spare, x, x));
    // A matrix that is ill conditioned in any units gains nothing.
    graded = graded && e_.has_shifted_cholesky(x, 10 * graded_ratio);
    fill(x, [&](index_t i, index_t j) { return select(graded, x(i, j), unit(i, j)); });
    const auto values = e_.temporary(n, 1);
    e_.decompose(x, values, spare);
    fill_vector(logs_, [&](index_t i) { return select(graded, top + log(values[i]), logs_[i]); });
    fill(vectors_,
         [&](index_t i, index_t j) { return select(graded, spare(i, j), vectors_(i, j)); });
  }

  GRADKERN_HOST_DEVICE square rotated(const square& s) const {
    return congruence(e_, vectors_.transposed(), s);
  }

  /// For i ≥ j.
  GRADKERN_HOST_DEVICE real slope(index_t i, index_t j) const {
    return exponential<real>{}.divided_difference(logs_[i], logs_[j]);
  }

  GRADKERN_HOST_DEVICE square weighted(const square& s, bool inverse) const {
    return weighted_congruence(e_, vectors_, rotated(s), [&](index_t i, index_t j) -> real {
      const real weight = slope(i, j);
      if (inverse) return 1.0 / weight;
      return weight;
    });
  }

  /// The second divided difference of exp at three eigenvalues, in ascending order. Where they are
  /// close, the quotient cancels, and Taylor's series about the middle one does not.
  GRADKERN_HOST_DEVICE real second_difference(const square& slopes, index_t low, index_t middle,
                                              index_t high) const {
    const real x = logs_[low] - logs_[middle];
    const real y = logs_[high] - logs_[middle];
    const real quotient = (slopes(high, middle) - slopes(middle, low)) / (y - x);
    const auto close = y - x < real(1e-2);
    if (!any(close)) return quotient;
    real series(0.5);
    real power(1.0);     // xᵏ
    real products(1.0);  // the sum of xᵃ yᵇ over a + b = k
    double coefficient = 0.5;
    for (int k = 1; k <= 5; ++k) {
      power = power * x;
      products = products * y + power;
      coefficient /= k + 2;
      series += coefficient * products;
    }
    return select(close, slopes(middle, middle) * series, quotient);
  }

  /// The sum of the eigenvalues' relative errors, in units of ε. QR's error in each is relative to
  /// λmax. Jacobi's, which a graded matrix gets, come to trace(A⁻¹ diag(A)).
  GRADKERN_HOST_DEVICE static real condition(const prepared<real>& a) {
    const real largest = largest_magnitude(a.values);
    const auto graded = smallest(a.values) < graded_ratio * largest;
    return sum_over(a.values, [&](index_t i, index_t) {
      real element(0.0);
      real of_inverse(0.0);
      for (index_t k = 0; k < a.values.rows; ++k) {
        const real share = a.vectors(i, k) * a.vectors(i, k);
        element += share * a.values[k];
        of_inverse += share / a.values[k];
      }
      return select(graded, element, largest) * of_inverse;
    });
  }

  E& e_;
  square vectors_;
  square logs_;
};

using log_euclidean = flat_metric<logarithm_chart>;

}  // namespace gradkern::detail::spd
