// The interface that formulas are written against, and the engine that takes one matrix at a time.
#pragma once

#include <cassert>
#include <cmath>
#include <concepts>
#include <new>
#include <utility>

#include "gradkern/core/spd/array.hpp"
#include "gradkern/core/spd/graded.hpp"
#include "gradkern/core/spd/matrix.hpp"
#include "gradkern/core/spd/params.hpp"

namespace gradkern::detail::spd {

template <class Engine>
using real_of = typename Engine::real;
template <class Engine>
using matrix_of = matrix<real_of<Engine>>;

/// What one thread computes with. A failure does not stop a formula: the engine notes the first
/// one, and whoever stores the results replaces them with NaN.
template <class E>
concept engine = requires(E& e, matrix_of<E> m, const array& a, index_t i, real_of<E> x) {
  { e.temporary(i, i) } -> std::same_as<matrix_of<E>>;
  e.release(e.mark());  // frees the temporaries made since the mark
  e.load(m, a, i, triangle::lower);
  e.store(a, i, m);
  e.multiply(m, m, m, triangle::lower);
  e.decompose(m, m, m);  // x, ascending values, vectors
  e.eigenvalues(m, m);
  e.require(x > 0.0, spd_status::ok);
  e.require_finite(m);
  e.require_definite(m, double{});
};

/// An engine over a back end's `Kernels`: its matrix product and its symmetric eigensolver.
template <class Kernels>
class scalar_engine {
 public:
  using real = double;

  /// The doubles of memory that an engine needs for matrices of up to n x n.
  static index_t memory_size(index_t n) {
    if (!product_fits(n, n) || !product_fits(n * n, 2 * max_temporaries)) throw std::bad_alloc();
    return round_up(Kernels::memory_size(n) + max_temporaries * n * n, cache_line);
  }

  scalar_engine(double* memory, index_t n)
      : kernels_(memory), next_(memory + Kernels::memory_size(n)), end_(memory + memory_size(n)) {}

  matrix<double> temporary(index_t rows, index_t cols) {
    assert(rows * cols <= end_ - next_);
    return {std::exchange(next_, next_ + rows * cols), rows, cols};
  }
  double* mark() const { return next_; }
  void release(double* mark) { next_ = mark; }

  /// With `triangle::lower`, the upper one is mirrored and not read.
  static void load(const matrix<double>& to, const array& from, index_t position, triangle part) {
    from.visit_entry(position, [&](const auto& source) {
      const auto element = [&](index_t i, index_t j) { return static_cast<double>(source(i, j)); };
      part == triangle::lower ? fill_symmetric(to, element) : fill(to, element);
    });
  }

  static void store(const array& to, index_t position, const matrix<double>& from) {
    to.visit_entry(position, [&]<class T>(const matrix<T>& target) {
      fill(target.transposed(), [&](index_t j, index_t i) { return static_cast<T>(from(i, j)); });
    });
  }

  void multiply(const matrix<double>& c, const matrix<double>& a, const matrix<double>& b,
                triangle part) {
    kernels_.multiply(c, a, b, part);
  }

  void decompose(const matrix<double>& x, const matrix<double>& values,
                 const matrix<double>& vectors) {
    solve(x, values, vectors, true);
  }

  void eigenvalues(const matrix<double>& x, const matrix<double>& values) {
    double* start = mark();
    solve(x, values, temporary(x.rows, x.rows), false);
    release(start);
  }

  void require(bool holds, spd_status otherwise) {
    if (!holds && status_ == spd_status::ok) status_ = otherwise;
  }

  void require_finite(const matrix<double>& m) { require(is_finite(m), spd_status::non_finite); }

  /// Positive definite: λmin / λmax of D^-½ X D^-½ is above `threshold`, for the diagonal D of X.
  void require_definite(const matrix<double>& x, double threshold) {
    // That λmax is at most n, so a Cholesky factorisation settles all but the marginal cases.
    if (failed() || clears(x, 2 * static_cast<double>(x.rows) * threshold)) return;
    double* start = mark();
    const matrix<double> scaled = fill_symmetric(
        temporary(x.rows, x.rows),
        [&](index_t i, index_t j) { return x(i, j) / sqrt(x(i, i)) / sqrt(x(j, j)); });
    const matrix<double> values = temporary(x.rows, 1);
    // A diagonal element that is not positive has left a NaN.
    require(is_finite(scaled), spd_status::not_positive_definite);
    eigenvalues(scaled, values);
    require(values[0] > threshold * values[x.rows - 1], spd_status::not_positive_definite);
    release(start);
  }

  bool failed() const { return status_ != spd_status::ok; }
  /// The first failure since the last call of this.
  spd_status take_status() { return std::exchange(status_, spd_status::ok); }

 private:
  static constexpr index_t max_temporaries = 32;
  // QR's error is ε λmax, so under this λmin / λmax it keeps fewer than 8 digits of λmin.
  static constexpr double graded_ratio = 1e-8;

  static bool is_finite(const matrix<double>& m) {
    bool finite = true;
    for (index_t i = 0; i < m.size(); ++i) finite &= std::isfinite(m[i]);
    return finite;
  }

  bool clears(const matrix<double>& x, double shift) {
    double* start = mark();
    const bool above = scaled_spectrum_above(assign(temporary(x.rows, x.rows), x), shift);
    release(start);
    return above;
  }

  void solve(const matrix<double>& x, const matrix<double>& values, const matrix<double>& vectors,
             bool with_vectors) {
    const index_t n = x.rows;
    if (n == 0) return;
    require(!failed() && is_finite(x) && kernels_.eigh(x, values, vectors, with_vectors) &&
                is_finite(values),
            spd_status::decomposition_failed);
    if (failed()) {
      set_all(values, not_a_number);
      set_all(vectors, not_a_number);
    } else if (values[0] < graded_ratio * values[n - 1] && clears(x, resolution(n, 0))) {
      double* start = mark();
      require(jacobi(assign(temporary(n, n), x), values, vectors),
              spd_status::decomposition_failed);
      release(start);
    }
  }

  Kernels kernels_;
  double* next_;
  [[maybe_unused]] double* end_;
  spd_status status_ = spd_status::ok;
};

}  // namespace gradkern::detail::spd
