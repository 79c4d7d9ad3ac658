// The evaluator of the CPU and the reference: one matrix on each lane of a back end's `real`.
//
// Temporaries come from a stack in the worker's scratch memory. A decomposition runs the back end's
// eigensolver on all lanes, and then a second one on each lane whose matrix is graded.
#pragma once

#include <cassert>
#include <cstddef>
#include <new>
#include <utility>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/spd/linalg/cholesky.hpp"
#include "gradkern/spd/linalg/evaluator.hpp"
#include "gradkern/spd/linalg/graded.hpp"
#include "gradkern/spd/linalg/jacobi.hpp"

namespace gradkern::detail {
class team;
}  // namespace gradkern::detail

namespace gradkern::detail::spd {

/// `Kernels` has a back end's `real`, its product, Cholesky factor and eigensolvers. It may share
/// their work with a team of `helpers`.
template <class Kernels>
class host_evaluator {
 public:
  using real = typename Kernels::real;
  using mask = mask_of<real>;
  using positions = per_lane<real, index_t>;
  using statuses = per_lane<real, spd_status>;

  /// The `real`s of memory that an evaluator needs for matrices of up to n x n.
  static index_t memory_size(index_t n, const team* helpers) {
    if (!product_fits(n, n) || !product_fits(n * n, 2 * max_temporaries)) throw std::bad_alloc();
    return round_up(Kernels::memory_size(n, helpers) + max_temporaries * n * n, cache_line);
  }

  host_evaluator(real* memory, index_t n, const team* helpers)
      : kernels_(memory, n, helpers),
        next_(memory + Kernels::memory_size(n, helpers)),
        end_(next_ + max_temporaries * n * n) {}

  matrix<real> temporary(index_t rows, index_t cols) {
    assert(rows * cols <= end_ - next_);
    return {std::exchange(next_, next_ + rows * cols), rows, cols};
  }
  real* mark() const { return next_; }
  void release(real* mark) { next_ = mark; }

  void multiply(const matrix<real>& c, const matrix<real>& a, const matrix<real>& b,
                triangle part) {
    kernels_.multiply(c, a, b, part);
  }

  friend mask cholesky(host_evaluator& e, const matrix<real>& x) { return e.kernels_.cholesky(x); }
  friend void invert_transposed(host_evaluator& e, const matrix<real>& w, const matrix<real>& l) {
    e.kernels_.invert_transposed(w, l);
  }

  void decompose(const matrix<real>& x, const matrix<real>& values, const matrix<real>& vectors) {
    solve(x, values, vectors, true);
  }

  void eigenvalues(const matrix<real>& x, const matrix<real>& values) {
    real* start = mark();
    solve(x, values, temporary(x.rows, x.rows), false);
    release(start);
  }

  void require(const mask& holds, spd_status otherwise) {
    for_each_lane_in<real>(!holds, [&](std::size_t lane) { fail(lane, otherwise); });
  }

  /// Whether X - shift D has a Cholesky factor, for the diagonal D of X. That is so exactly where
  /// every eigenvalue of D^-½ X D^-½ is above `shift`.
  mask has_shifted_cholesky(const matrix<real>& x, double shift) {
    real* start = mark();
    const matrix<real> lowered = assign(temporary(x.rows, x.rows), x);
    for (index_t j = 0; j < x.rows; ++j) lowered(j, j) *= 1 - shift;
    const mask above = kernels_.cholesky(lowered);
    release(start);
    return above;
  }

  /// Whether any lane has failed since the last `take_status`.
  bool failed() const { return failed_; }
  statuses take_status() {
    failed_ = false;
    return std::exchange(status_, {});
  }
  /// `take_status` for an evaluator of one lane.
  spd_status take_cause() { return take_status()[0]; }

 private:
  static constexpr index_t max_temporaries = 32;

  void fail(std::size_t lane, spd_status cause) {
    if (status_[lane] == spd_status::ok) status_[lane] = cause;
    failed_ = true;
  }

  void solve(const matrix<real>& x, const matrix<real>& values, const matrix<real>& vectors,
             bool with_vectors) {
    const index_t n = x.rows;
    if (n == 0) return;
    mask solved = is_finite(x);
    if constexpr (lanes_of<real> == 1) {
      // Where the diagonal alone shows it to be graded, a lone matrix skips the first solver.
      if (solved && diagonal_ratio<real>(x) < graded_ratio &&
          kernels_.graded_eigh(x, values, vectors)) {
        return;
      }
    }
    if (any(solved)) {
      const mask converged = kernels_.eigh(x, solved, values, vectors, with_vectors);
      solved = solved && converged && is_finite(values);
    }
    require(solved, spd_status::decomposition_failed);
    for_each_lane_in<real>(!solved, [&](std::size_t lane) {
      set_all(matrix_on(values, lane), not_a_number);
      set_all(matrix_on(vectors, lane), not_a_number);
    });
    const grading<mask> is = grading_of(x, values[0], values[n - 1]);
    mask graded = is.certain;
    if (any(is.if_definite))
      graded = graded || (is.if_definite && has_shifted_cholesky(x, resolution(n, 0)));
    for_each_lane_in<real>(graded, [&](std::size_t lane) {
      solve_graded(matrix_on(x, lane), matrix_on(values, lane), matrix_on(vectors, lane), lane);
    });
  }

  /// Decomposes the matrix of one lane again, on contiguous copies. Jacobi takes what the back
  /// end's solver declines.
  void solve_graded(const matrix<double>& x, const matrix<double>& values,
                    const matrix<double>& vectors, std::size_t lane) {
    real* start = mark();
    const index_t n = x.rows;
    const matrix_list<double> copies{reinterpret_cast<double*>(temporary(n, 2 * n + 1).data), n, n};
    const matrix<double> own_values{copies[2].data, n, 1};
    if (!kernels_.graded_eigh(assign(copies[0], x), own_values, copies[1]) &&
        !jacobi(copies[0], own_values, copies[1])) {
      fail(lane, spd_status::decomposition_failed);
    }
    assign(values, own_values);
    assign(vectors, copies[1]);
    release(start);
  }

  Kernels kernels_;
  real* next_;
  [[maybe_unused]] real* end_;
  statuses status_{};
  bool failed_ = false;
};

}  // namespace gradkern::detail::spd
