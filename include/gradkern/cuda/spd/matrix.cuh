// The loops of spd/linalg/matrix.hpp, for a matrix that a team shares. Each thread takes a row.
//
// A loop that writes lies between two barriers. So any thread may read any element at any time.
#pragma once

#include "gradkern/cuda/spd/team.cuh"

namespace gradkern::detail::spd {
namespace device {

/// A `double` whose type leads formulas to the loops below.
struct real {
  real() = default;
  GRADKERN_HOST_DEVICE real(double given) : value(given) {}
  GRADKERN_HOST_DEVICE operator double() const { return value; }
  GRADKERN_HOST_DEVICE void operator+=(double term) { value += term; }
  GRADKERN_HOST_DEVICE void operator-=(double term) { value -= term; }

  double value;
};

}  // namespace device

template <>
struct element_index<device::real> {
  using type = int;
};

namespace device {

using team_matrix = matrix<real>;

/// Beyond this, an int could not count the elements of a prepared argument.
inline constexpr index_t largest_team_matrix = index_t{20'000} * 20'000;

/// The power of two that brings `magnitude` near 1.
__device__ __forceinline__ double scale_for(double magnitude) {
  const int exponent = __double2hiint(min(max(magnitude, f64_min), f64_max / 2)) >> 20;
  return __hiloint2double((2046 - exponent) << 20, 0);
}

template <class Visit>
__device__ __forceinline__ void for_each_column(const team_matrix& m, const Visit& visit) {
  team().for_each(m.cols, visit);
}

template <class Element>
__device__ __forceinline__ team_matrix fill(const team_matrix m, const Element& element) {
  team().for_each(m.rows, [&](int i) {
    in_runs(
        0, m.cols, [&](int j) -> real { return element(i, j); },
        [&](int j, real value) { m(i, j) = value; });
  });
  return m;
}

/// Row i takes the half of its elements that follow its diagonal, round the end. That is as many in
/// each row, and one of each pair.
template <class Element>
__device__ __forceinline__ team_matrix fill_symmetric(const team_matrix m, const Element& element) {
  const int n = m.rows;
  team().for_each(n, [&](int i) {
    const int count = (2 * i < n ? n : n - 1) / 2 + 1;
#pragma unroll 1
    for (int k = 0; k < count; ++k) {
      const bool wrapped = i + k >= n;
      const int row = wrapped ? i : i + k;
      const int col = wrapped ? i + k - n : i;
      m(col, row) = m(row, col) = element(row, col);
    }
  });
  return m;
}

GRADKERN_OUT_OF_LINE team_matrix mirror(const team_matrix m) {
  team().for_each(m.rows, [&](int i) {
    in_runs(
        0, i, [&](int j) { return m(i, j); }, [&](int j, real value) { m(j, i) = value; });
  });
  return m;
}

GRADKERN_OUT_OF_LINE team_matrix set_all(const team_matrix m, double value) {
  return fill(m, [&](int, int) { return value; });
}

GRADKERN_OUT_OF_LINE team_matrix assign(const team_matrix to, const team_matrix from) {
  return fill(to, [&](int i, int j) { return from(i, j); });
}

GRADKERN_OUT_OF_LINE void add_scaled(const team_matrix sum, real factor, const team_matrix term) {
  fill(sum, [&](int i, int j) { return sum(i, j) + factor * term(i, j); });
}

/// Folds this thread's rows of `m` into `value`, by `step(value, i, j)`.
template <class T, class Step>
__device__ __forceinline__ T fold_rows(const team& t, const team_matrix& m, T value,
                                       const Step& step) {
  t.share(m.rows, [&](int i) {
#pragma unroll 4
    for (int j = 0; j < m.cols; ++j) value = step(value, i, j);
  });
  return value;
}

template <class Term>
__device__ __forceinline__ real sum_over(const team_matrix& m, const Term& term) {
  const team t;
  return t.sum(fold_rows(t, m, 0.0, [&](double sum, int i, int j) { return sum + term(i, j); }));
}

GRADKERN_OUT_OF_LINE real dot(const team_matrix a, const team_matrix b) {
  return sum_over(a, [&](int i, int j) { return a(i, j) * b(i, j); });
}

GRADKERN_OUT_OF_LINE real largest_magnitude(const team_matrix m) {
  const team t;
  return t.largest(
      fold_rows(t, m, 0.0, [&](double most, int i, int j) { return max(most, abs(m(i, j))); }));
}

GRADKERN_OUT_OF_LINE real smallest(const team_matrix m) {
  const team t;
  return -t.largest(
      fold_rows(t, m, -infinity, [&](double most, int i, int j) { return max(most, -m(i, j)); }));
}

GRADKERN_OUT_OF_LINE bool is_finite(const team_matrix m) {
  const team t;
  return !t.any(fold_rows(t, m, 0, [&](int bad, int i, int j) {
                  return bad | (abs(m(i, j)) <= f64_max ? 0 : 1);
                }) != 0);
}

}  // namespace device
}  // namespace gradkern::detail::spd
