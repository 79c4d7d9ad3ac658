// The small matrices that formulas compute on, and the memory that they come from.
//
// `Real` is `double`, or a pack of SIMD vectors with one matrix on each lane. So code over `Real`
// chooses between values with `select`, and branches only on `any`.
#pragma once

#include <cmath>
#include <cstddef>
#include <limits>
#include <new>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/core/integer.hpp"

namespace gradkern::detail::spd {

inline constexpr double f64_epsilon = std::numeric_limits<double>::epsilon();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// With these, `double` reads as a vector of one lane. A vector type brings its own through ADL.
using std::abs, std::exp, std::expm1, std::log, std::log1p, std::pow, std::sqrt;
inline double select(bool condition, double yes, double no) {
  return condition ? yes : no;
}
inline bool any(bool condition) {
  return condition;
}
inline double max(double a, double b) {
  return a < b ? b : a;
}
inline double min(double a, double b) {
  return b < a ? b : a;
}

/// A handle to column-major elements, or to their transpose. A vector is one column.
template <class Real>
struct matrix {
  Real* data = nullptr;
  index_t rows = 0;
  index_t cols = 0;
  index_t row_stride = 1;
  index_t col_stride = rows;

  Real& operator()(index_t i, index_t j) const { return data[i * row_stride + j * col_stride]; }
  /// The elements in the order in which they lie in memory.
  Real& operator[](index_t i) const { return data[i]; }
  index_t size() const { return rows * cols; }
  matrix transposed() const { return {data, cols, rows, col_stride, row_stride}; }
};

/// The part of a product that is wanted.
enum class triangle { both, lower };

/// Sets each element to `element(i, j)`.
template <class Real, class Element>
matrix<Real> fill(const matrix<Real> m, const Element& element) {
  for (index_t j = 0; j < m.cols; ++j) {
    for (index_t i = 0; i < m.rows; ++i) m(i, j) = element(i, j);
  }
  return m;
}

/// Sets the lower triangle to `element(i, j)`, and mirrors it.
template <class Real, class Element>
matrix<Real> fill_symmetric(const matrix<Real> m, const Element& element) {
  for (index_t j = 0; j < m.cols; ++j) {
    for (index_t i = j; i < m.rows; ++i) m(j, i) = m(i, j) = element(i, j);
  }
  return m;
}

/// Copies the lower triangle to the upper one.
template <class Real>
matrix<Real> mirror(const matrix<Real> m) {
  for (index_t j = 0; j < m.cols; ++j) {
    for (index_t i = j + 1; i < m.rows; ++i) m(j, i) = m(i, j);
  }
  return m;
}

template <class Real>
matrix<Real> set_all(const matrix<Real>& m, double value) {
  return fill(m, [&](index_t, index_t) { return Real(value); });
}

template <class Real>
matrix<Real> assign(const matrix<Real>& to, const matrix<Real>& from) {
  return fill(to, [from](index_t i, index_t j) { return from(i, j); });
}

// The next two take matrices that lie in memory alike.

/// sum += factor * term
template <class Real>
void add_scaled(const matrix<Real>& sum, Real factor, const matrix<Real>& term) {
  for (index_t i = 0; i < sum.size(); ++i) sum[i] += factor * term[i];
}

template <class Real>
Real dot(const matrix<Real>& a, const matrix<Real>& b) {
  Real sum(0.0);
  for (index_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

template <class Real>
Real largest_magnitude(const matrix<Real>& m) {
  Real largest(0.0);
  for (index_t i = 0; i < m.size(); ++i) largest = max(largest, abs(m[i]));
  return largest;
}

template <class Real>
Real smallest(const matrix<Real>& m) {
  Real least(std::numeric_limits<double>::infinity());
  for (index_t i = 0; i < m.size(); ++i) least = min(least, m[i]);
  return least;
}

/// Equal matrices, one after another.
template <class Real>
struct matrix_list {
  Real* data = nullptr;
  index_t rows = 0;
  index_t cols = 0;

  matrix<Real> operator[](index_t i) const { return {data + i * rows * cols, rows, cols}; }
};

/// Cuts a call's scratch memory into arrays that start on cache lines. Without memory, it only
/// adds up their sizes.
class arena {
 public:
  explicit arena(std::byte* memory = nullptr) : memory_(memory) {}

  template <class T>
  T* take(index_t count, index_t each = 1) {
    constexpr index_t element = sizeof(T);
    if (!product_fits(count, each) || !product_fits(count * each, element)) throw std::bad_alloc();
    std::byte* start = memory_ != nullptr ? memory_ + bytes_ : nullptr;
    bytes_ += round_up(count * each * element, cache_line);
    return reinterpret_cast<T*>(start);
  }

  template <class Real>
  matrix_list<Real> matrices(index_t count, index_t rows, index_t cols) {
    return {take<Real>(count, rows * cols), rows, cols};
  }

  index_t bytes() const { return bytes_; }

 private:
  std::byte* memory_;
  index_t bytes_ = 0;
};

}  // namespace gradkern::detail::spd
