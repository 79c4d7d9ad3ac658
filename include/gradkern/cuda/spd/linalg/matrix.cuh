// The loops of spd/linalg/matrix.hpp, for a matrix that a thread group shares. Each thread takes a
// row, or a piece of one.
//
// Every loop that writes lies between two barriers, so outside one any thread may read any element.
#pragma once

#include "gradkern/cuda/spd/linalg/thread_group.cuh"

namespace gradkern::detail::spd {
namespace device {

/// A `double` whose type leads a formula, through ADL, to the loops below.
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

using group_matrix = matrix<real>;

/// Beyond this, an int could not count the elements of a prepared argument.
inline constexpr index_t max_matrix_elements = index_t{20'000} * 20'000;

__device__ __forceinline__ int least_of(int a, int b) {
  return a < b ? a : b;
}

/// The part of `m` from element (top, left) on.
__device__ __forceinline__ group_matrix corner(const group_matrix& m, int top, int left) {
  return {&m(top, left), m.rows - top, m.cols - left, m.row_stride, m.col_stride};
}

/// The power of two that brings `magnitude` near 1.
__device__ __forceinline__ double scale_for(double magnitude) {
  const int exponent = __double2hiint(min(max(magnitude, f64_min), f64_max / 2)) >> 20;
  return __hiloint2double((2046 - exponent) << 20, 0);
}

template <class Visit>
__device__ __forceinline__ void for_each_column(const group_matrix& m, const Visit& visit) {
  thread_group().for_each(m.cols, visit);
}

template <class Element>
__device__ __forceinline__ group_matrix fill(const group_matrix m, const Element& element) {
  thread_group().for_each_row(m.rows, m.cols, [&](int i, int begin, int end) {
    read_ahead(
        begin, end, [&](int j) -> real { return element(i, j); },
        [&](int j, real value) { m(i, j) = value; });
  });
  return m;
}

/// To balance the threads, row i takes the half of its elements that follow its diagonal, wrapping
/// round at the end. That covers one element of each symmetric pair.
template <class Element>
__device__ __forceinline__ group_matrix fill_symmetric(const group_matrix m,
                                                       const Element& element) {
  const int n = m.rows;
  thread_group().for_each_row(n, n / 2 + 1, [&](int i, int begin, int end) {
    const int count = least_of(end, (2 * i < n ? n : n - 1) / 2 + 1);
#pragma unroll 1
    for (int k = begin; k < count; ++k) {
      const bool wrapped = i + k >= n;
      const int row = wrapped ? i : i + k;
      const int col = wrapped ? i + k - n : i;
      m(col, row) = m(row, col) = element(row, col);
    }
  });
  return m;
}

GRADKERN_OUT_OF_LINE group_matrix mirror(const group_matrix m) {
  thread_group().for_each_row(m.rows, m.rows, [&](int i, int begin, int end) {
    read_ahead(
        begin, least_of(end, i), [&](int j) { return m(i, j); },
        [&](int j, real value) { m(j, i) = value; });
  });
  return m;
}

GRADKERN_OUT_OF_LINE group_matrix set_all(const group_matrix m, double value) {
  return fill(m, [&](int, int) { return value; });
}

GRADKERN_OUT_OF_LINE group_matrix set_identity(const group_matrix m) {
  return fill(m, [](int i, int j) { return i == j ? 1.0 : 0.0; });
}

GRADKERN_OUT_OF_LINE group_matrix assign(const group_matrix to, const group_matrix from) {
  return fill(to, [&](int i, int j) { return from(i, j); });
}

GRADKERN_OUT_OF_LINE void add_scaled(const group_matrix sum, real factor, const group_matrix term) {
  fill(sum, [&](int i, int j) { return sum(i, j) + factor * term(i, j); });
}

/// Folds this thread's part of `m` into `value`, by `step(value, i, j)`.
template <class T, class Step>
__device__ __forceinline__ T fold_rows(const thread_group& group, const group_matrix& m, T value,
                                       const Step& step) {
  group.share_rows(m.rows, m.cols, [&](int i, int begin, int end) {
#pragma unroll 4
    for (int j = begin; j < end; ++j) value = step(value, i, j);
  });
  return value;
}

/// Each block of a group takes the whole sum, so that its order does not depend on their number.
template <class Term>
__device__ __forceinline__ real sum_over(const group_matrix& m, const Term& term) {
  const block_group threads = thread_group().local;
  double sum = 0;
  threads.share(m.rows, [&](int i) {
#pragma unroll 4
    for (int j = 0; j < m.cols; ++j) sum = sum + term(i, j);
  });
  return threads.sum(sum);
}

GRADKERN_OUT_OF_LINE real dot(const group_matrix a, const group_matrix b) {
  return sum_over(a, [&](int i, int j) { return a(i, j) * b(i, j); });
}

GRADKERN_OUT_OF_LINE real largest_magnitude(const group_matrix m) {
  const thread_group group;
  return group.largest(
      fold_rows(group, m, 0.0, [&](double most, int i, int j) { return max(most, abs(m(i, j))); }));
}

GRADKERN_OUT_OF_LINE real smallest(const group_matrix m) {
  const thread_group group;
  return -group.largest(fold_rows(group, m, -infinity,
                                  [&](double most, int i, int j) { return max(most, -m(i, j)); }));
}

GRADKERN_OUT_OF_LINE bool is_finite(const group_matrix m) {
  const thread_group group;
  return !group.any(fold_rows(group, m, 0, [&](int bad, int i, int j) {
                      return bad | (abs(m(i, j)) <= f64_max ? 0 : 1);
                    }) != 0);
}

}  // namespace device
}  // namespace gradkern::detail::spd
