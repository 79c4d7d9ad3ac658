// The micro-kernel of Winograd's transforms: one constant matrix times many short lines of cells.
// A cell is a vector of channels, and a whole line sits in registers.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "gradkern/core/aligned_buffer.hpp"
#include "gradkern/cpu/blocks/loops.hpp"
#include "gradkern/cpu/conv/winograd/matrices.hpp"
#include "gradkern/cpu/magnitude.hpp"

namespace gradkern::detail {

/// Where a transform records, for the guard, about the largest magnitude that it reads. The maxima
/// of the vectors of channels lie `step` apart, so that with a step of 0 they all share one.
template <class S>
struct peak_vectors {
  S* data = nullptr;
  index_t step = 0;
};

/// One axis of a transform, over many lines.
struct line_pass {
  index_t from_step;
  index_t to_step;
  interval present;  // the inputs that exist; the pointer is at the first, and the others are zero
  std::array<loop, 3> lines;
  bool far_exceeds_l2 = false;  // the side that holds points lies far beyond the L2 cache
};

/// A matrix that is known at compile time, so that its zeros and ones need no multiply.
template <class S, int Rows, int Columns>
struct constant_matrix {
  constexpr explicit constant_matrix(winograd_matrix matrix) {
    for (std::size_t i = 0; i < Rows; ++i) {
      for (std::size_t j = 0; j < Columns; ++j) {
        entries[i][j] = static_cast<S>(winograd_entry(matrix, Rows, Columns, i, j));
        if (entries[i][first[i]] == 0 || entries[i][j] == 1) first[i] = static_cast<int>(j);
      }
    }
  }

  /// Row `i` times `x`. Zeros cost nothing.
  template <class Batch>
  GRADKERN_INLINE Batch times(int i, const Batch (&x)[Columns]) const {
    const S leading = entries[i][first[i]];
    Batch sum = leading == 1 ? x[first[i]] : Batch(leading) * x[first[i]];
    GRADKERN_UNROLL (j, Columns) {
      const S factor = entries[i][j];
      if (j == first[i] || factor == 0) continue;
      sum = factor == 1 ? sum + x[j] : xsimd::fma(Batch(factor), x[j], sum);
    }
    return sum;
  }

  S entries[Rows][Columns] = {};
  int first[Rows] = {};  // the column from which a row's sum starts: that of a 1, if there is one
};

template <class S, class Arch, winograd_matrix Matrix, int Rows, int Columns>
class line_transform {
  using io = simd<S, Arch>;
  using batch = typename io::batch;

 public:
  /// Where each vector has its own peak, the pass's inner loop must be the one over vectors.
  static void run(const S* from, S* to, const line_pass& pass, peak_vectors<S> peaks) {
    if constexpr (Matrix == winograd_matrix::input || Matrix == winograd_matrix::output_gradient) {
      const bool at_edge = pass.present.size() < Columns;
      const auto with = [&](auto kept) GRADKERN_INLINE {
        at_edge ? each_line<true, kept>(from, to, pass, peaks)
                : each_line<false, kept>(from, to, pass, peaks);
      };
      if (peaks.data == nullptr) return with(std::integral_constant<keeps, keeps::no_peak>{});
      if (peaks.step == 0) return with(std::integral_constant<keeps, keeps::one_peak>{});
      with(std::integral_constant<keeps, keeps::each_peak>{});
    } else {
      each_line<false, keeps::no_peak>(from, to, pass, peaks);
    }
  }

 private:
  enum class keeps { no_peak, one_peak, each_peak };

  static constexpr constant_matrix<S, Rows, Columns> matrix{Matrix};
  static constexpr int points = std::max(Rows, Columns);

  /// `pass` is taken by value, so that the compiler need not reload it after each store.
  template <bool AtEdge, keeps Kept>
  GRADKERN_INLINE static void each_line(const S* from, S* to, const line_pass pass,
                                        peak_vectors<S> peaks) {
    const auto [inner, middle, outer] = pass.lines;
    batch peak = Kept == keeps::one_peak ? io::load(peaks.data) : batch(S{});
    for (index_t i = 0; i < outer.count; ++i) {
      for (index_t j = 0; j < middle.count; ++j) {
        for (index_t k = 0; k < inner.count; ++k) {
          const S* in = from + i * outer.from + j * middle.from + k * inner.from;
          S* out = to + i * outer.to + j * middle.to + k * inner.to;
          if (pass.far_exceeds_l2) {
            reads_points(Matrix) ? fetch_next(in, pass.from_step) : fetch_next(out, pass.to_step);
          }
          batch x[Columns];
          GRADKERN_UNROLL (c, Columns) {
            const index_t cell = AtEdge ? c - pass.present.begin : c;
            x[c] = in_register(AtEdge && !pass.present.contains(c)
                                   ? batch(S{})
                                   : io::load(in + cell * pass.from_step));
          }
          GRADKERN_UNROLL (r, Rows) io::store(out + r * pass.to_step, matrix.times(r, x));
          if constexpr (Kept == keeps::one_peak) peak = larger(peak, peak_of(x));
          if constexpr (Kept == keeps::each_peak) {
            S* own = peaks.data + k * io::lanes;
            io::store(own, larger(io::load(own), peak_of(x)));
          }
        }
      }
    }
    if constexpr (Kept == keeps::one_peak) io::store(peaks.data, peak);
  }

  /// About the largest magnitude in a line. For the input transform, the first two points together
  /// cover every cell, with weights of about 1 to 3, so their magnitudes stand in for those of the
  /// cells at a third of the cost.
  GRADKERN_INLINE static batch peak_of(const batch (&x)[Columns]) {
    if constexpr (Matrix == winograd_matrix::input) {
      return larger(magnitude(matrix.times(0, x)), magnitude(matrix.times(1, x)));
    } else {
      batch peak = magnitude(x[0]);
      GRADKERN_UNROLL (c, Columns - 1) peak = larger(peak, magnitude(x[c + 1]));
      return peak;
    }
  }

  /// Each point is a stream of its own, and they are more than the processor's prefetcher follows.
  GRADKERN_INLINE static void fetch_next(const S* first, index_t step) {
    GRADKERN_UNROLL (i, points) {
      prefetch(reinterpret_cast<std::uintptr_t>(first + i * step) + 2 * cache_line);
    }
  }
};

}  // namespace gradkern::detail
