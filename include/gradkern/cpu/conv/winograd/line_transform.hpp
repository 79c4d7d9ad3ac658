// The micro-kernel of Winograd's transforms: one constant matrix times many short lines of cells.
// A cell is a vector of channels, and a whole line sits in registers.
#pragma once

#include <array>
#include <span>
#include <utility>

#include "gradkern/cpu/blocks/loops.hpp"
#include "gradkern/cpu/conv/winograd/sparse_factors.hpp"
#include "gradkern/cpu/magnitude.hpp"

namespace gradkern::detail {

/// The offsets of a line's first input and first output.
struct line_start {
  index_t from;
  index_t to;
};

/// The lines of one call: a `run` of one or more from each of the `starts`. A line's outputs may
/// lie on its own inputs.
template <class S>
struct line_pass {
  std::span<const line_start> starts;
  loop run;
  index_t from_step;  // between the cells of a line
  index_t to_step;
  /// For a tensor's cells: those that exist. A line starts at the first, and the others are zero.
  interval present{0, max_points};
  /// For a tensor's cells: where to leave about the largest magnitude that each step of the run
  /// reads, over all starts.
  S* peaks = nullptr;
  index_t peak_step = 0;
  bool adds = false;  // for the output transform: add to what is there
};

inline constexpr std::array<line_start, 1> single_start{};

template <class S, class Arch, winograd_matrix Matrix, int Rows, int Columns>
class line_transform {
  using io = simd<S, Arch>;
  using batch = typename io::batch;

 public:
  static constexpr sparse_factors<S, Matrix, Rows, Columns> matrix{};

  static void run(const S* from, S* to, const line_pass<S>& pass) {
    // Only the longest lines, which do most of the work, repay a loop that tests no edge.
    constexpr bool has_edges = reads_cells(Matrix) && Columns > 1;
    if constexpr (has_edges && Rows == max_points && Columns >= max_tile) {
      if (pass.present.size() >= Columns) return each_line<false>(from, to, pass);
    }
    each_line<has_edges>(from, to, pass);
  }

  /// About the largest magnitude among the `cells` of a line. The first two points of a long input
  /// line together cover every cell, with weights of about 1 to 3, and so stand in for them at a
  /// third of the cost.
  GRADKERN_INLINE static batch peak_of(const batch (&cells)[Columns], const batch (&points)[Rows]) {
    if constexpr (Columns > max_tile && Rows > 1) {
      return S{0.5} * larger(magnitude(points[0]), magnitude(points[1]));
    } else {
      batch peak = magnitude(cells[0]);
      GRADKERN_UNROLL (c, Columns - 1) peak = larger(peak, magnitude(cells[c + 1]));
      return peak;
    }
  }

 private:
  /// `pass` is taken by value, so that the compiler need not reload it after each store.
  template <bool AtEdge>
  GRADKERN_INLINE static void each_line(const S* from, S* to, const line_pass<S> pass) {
    bool first = true;
    for (const line_start start : pass.starts) {
      S* peak = pass.peaks;
      const S* in = from + start.from;
      S* out = to + start.to;
      for (index_t left = pass.run.count;;) {
        batch x[Columns];
        GRADKERN_UNROLL (c, Columns) {
          const index_t cell = AtEdge ? c - pass.present.begin : c;
          x[c] = in_register(AtEdge && !pass.present.contains(c)
                                 ? batch(S{})
                                 : io::load(in + cell * pass.from_step));
        }
        batch y[Rows];
        matrix.apply(x, y);
        if (Matrix == winograd_matrix::output && pass.adds) {
          GRADKERN_UNROLL (r, Rows) y[r] += io::load(out + r * pass.to_step);
        }
        GRADKERN_UNROLL (r, Rows) io::store(out + r * pass.to_step, y[r]);
        if (reads_cells(Matrix) && peak != nullptr) {
          io::store(peak, larger(first ? batch(S{}) : io::load(peak), peak_of(x, y)));
          peak += pass.peak_step;
        }
        if (--left == 0) break;
        in = in_register(in + pass.run.from);
        out = in_register(out + pass.run.to);
      }
      first = false;
    }
  }
};

template <class S>
using line_kernel = void (*)(const S*, S*, const line_pass<S>&);

/// Looks up the kernel of a matrix by its size.
template <class S, class Arch, winograd_matrix Matrix>
class line_kernels {
 public:
  /// The transform from `from` cells to `to` cells.
  static line_kernel<S> of(index_t from, index_t to) {
    static constexpr auto table = []<int... I>(std::integer_sequence<int, I...>) {
      return std::array<line_kernel<S>, sizeof...(I)>{
          if_it_exists<I / max_points + 1, I % max_points + 1>()...};
    }
    (std::make_integer_sequence<int, max_points * max_points>{});
    return table[static_cast<std::size_t>((to - 1) * max_points + from - 1)];
  }

 private:
  template <int Rows, int Columns>
  static constexpr line_kernel<S> if_it_exists() {
    if constexpr (Rows == 1 && Columns == 1) {  // every matrix of this size is a copy
      constexpr auto like = reads_cells(Matrix) ? winograd_matrix::input : winograd_matrix::output;
      return &line_transform<S, Arch, like, 1, 1>::run;
    } else if constexpr (winograd_has(Matrix, Rows, Columns)) {
      return &line_transform<S, Arch, Matrix, Rows, Columns>::run;
    }
    return nullptr;
  }
};

}  // namespace gradkern::detail
